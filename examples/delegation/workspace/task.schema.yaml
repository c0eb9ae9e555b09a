type: object
required: [goal, file]
properties:
  goal: {type: string}
  file: {type: string}
