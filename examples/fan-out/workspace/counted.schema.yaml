type: object
required: [words]
properties:
  words: {type: integer, minimum: 0}
