type: object
required: [chapter]
properties:
  chapter: {type: string}
