type: object
required: [file]
properties:
  file: {type: string}
