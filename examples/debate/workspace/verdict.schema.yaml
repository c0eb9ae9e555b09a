type: object
required: [winner, because]
properties:
  winner: {enum: [pro, con]}
  because: {type: string}
