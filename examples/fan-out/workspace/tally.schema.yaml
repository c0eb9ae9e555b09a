type: object
additionalProperties: {type: integer, minimum: 0}
