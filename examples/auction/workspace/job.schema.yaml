type: object
required: [job]
properties:
  job: {type: string}
