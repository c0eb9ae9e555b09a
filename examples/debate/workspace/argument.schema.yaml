type: object
required: [says, cites]
properties:
  says: {type: string}
  cites: {type: string, pattern: '^evidence/'}
