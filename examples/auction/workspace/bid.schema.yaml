type: object
required: [price]
properties:
  price: {type: integer, minimum: 1}
