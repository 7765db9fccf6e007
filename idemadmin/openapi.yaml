openapi: 3.0.3
info:
  title: idem admin API
  version: "1"
  description: Find records, and settle those whose outcome is unknown. Without a token it answers only its own machine.
security: [{}, {token: []}]
paths:
  /api/overview:
    get:
      summary: Show this instance's outcomes over time, and the store's health
      parameters:
        - {name: minutes, in: query, description: How many minutes the history covers, schema: {type: integer, minimum: 1, maximum: 60, default: 10}}
      responses:
        "200":
          description: The overview, also when the store is down
          content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}
        default: {$ref: "#/components/responses/Problem"}
  /api/records:
    get:
      summary: List records, in no particular order
      description: A page may be short or empty before the end. Ask again with `after` until there is no `next`.
      parameters:
        - {name: state, in: query, schema: {$ref: "#/components/schemas/State"}}
        - {name: key, in: query, schema: {type: string}}
        - {name: label, in: query, description: "NAME=VALUE for one label. A value alone matches every label that has it.", schema: {type: string}}
        - {name: search, in: query, description: "A key, the value of any label, or NAME=VALUE", schema: {type: string}}
        - {name: since, in: query, description: Lists only records that started at this time or later, schema: {type: string, format: date-time}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: after, in: query, description: The `next` of the previous page, schema: {type: string}}
      responses:
        "200":
          description: A page
          content: {application/json: {schema: {$ref: "#/components/schemas/Page"}}}
        default: {$ref: "#/components/responses/Problem"}
  /api/records/{id}:
    get:
      summary: Show one record
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: body, in: query, description: Include the result's headers and body, schema: {type: boolean}}
      responses:
        "200":
          description: The record
          content: {application/json: {schema: {$ref: "#/components/schemas/Record"}}}
        default: {$ref: "#/components/responses/Problem"}
  /api/records/release:
    post:
      summary: Free the keys of work that did not happen, so that a retry runs it
      requestBody: {$ref: "#/components/requestBodies/Change"}
      responses:
        "200": {$ref: "#/components/responses/Report"}
        default: {$ref: "#/components/responses/Problem"}
  /api/records/resolve:
    post:
      summary: Store the result of work that did happen, so that a retry gets it
      requestBody: {$ref: "#/components/requestBodies/Change"}
      responses:
        "200": {$ref: "#/components/responses/Report"}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  requestBodies:
    Change:
      required: true
      content: {application/json: {schema: {$ref: "#/components/schemas/Change"}}}
  responses:
    Report:
      description: Every record passed its check. If a result has an `error`, that record changed just after the check, or the store failed.
      content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
    Problem:
      description: Nothing was changed. 400 is bad input, 401 and 403 no access, 404 no such record, 409 one that cannot be changed, and 503 a failed store.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    State: {type: string, enum: [running, done, unknown]}
    Outcomes:
      description: Requests by outcome, which is executed, replayed or the code of a refusal
      type: object
      additionalProperties: {type: integer}
    Overview:
      type: object
      properties:
        instance: {type: string}
        namespace: {type: string}
        since: {type: string, format: date-time, description: When this instance began to count}
        outcomes: {$ref: "#/components/schemas/Outcomes"}
        history: {type: array, description: The window in 60 intervals of equal length, items: {$ref: "#/components/schemas/Step"}}
        store: {$ref: "#/components/schemas/Health"}
    Step:
      type: object
      properties:
        from: {type: string, format: date-time}
        outcomes: {$ref: "#/components/schemas/Outcomes"}
    Health:
      type: object
      properties:
        error: {type: string, description: Why the store did not answer}
        latency_ms: {type: number}
        running: {type: integer}
        unknown: {type: integer}
        pending_writes: {type: integer}
    Record:
      type: object
      properties:
        id: {type: string}
        key: {type: string}
        state: {$ref: "#/components/schemas/State"}
        version: {type: string, description: Changes when someone else takes the record over}
        namespace: {type: string}
        strategy: {type: string}
        op: {type: string}
        scope: {type: string}
        method: {type: string}
        path: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        attempt: {type: integer}
        instance: {type: string}
        started_at: {type: string, format: date-time}
        stopped_by: {type: string, format: date-time, description: When the work counts as no longer running}
        expires_at: {type: string, format: date-time}
        unreadable: {type: string, description: Why the record's key and labels are missing (it may be encrypted under another key)}
        steps:
          type: array
          description: >-
            The steps that the work of a running or unknown record has finished, oldest first.
            After a release, the same request resumes after these steps, and they do not run again.
          items: {$ref: "#/components/schemas/FinishedStep"}
        result: {$ref: "#/components/schemas/Result"}
    FinishedStep:
      type: object
      properties:
        name: {type: string, description: "The step's name. The step reserve inside the step pay is pay/reserve."}
        finished_at: {type: string, format: date-time}
    Result:
      type: object
      properties:
        status: {type: integer}
        headers: {type: object, additionalProperties: {type: array, items: {type: string}}}
        body: {type: string, format: byte}
        size: {type: integer, readOnly: true}
    Page:
      type: object
      properties:
        records: {type: array, items: {$ref: "#/components/schemas/Record"}}
        next: {type: string}
        left_out: {type: object, description: "Counts the records that may match but are not listed, by the reason", additionalProperties: {type: integer}}
    Ref:
      type: object
      required: [id]
      properties:
        id: {type: string}
        version: {type: string, description: The version that you have seen. The change is refused if the record now has another version.}
    Change:
      type: object
      required: [records]
      additionalProperties: false
      properties:
        records: {type: array, minItems: 1, maxItems: 10000, items: {$ref: "#/components/schemas/Ref"}}
        result: {$ref: "#/components/schemas/Result"}
        force: {type: boolean, description: Release a record whose work may still be running}
        dry_run: {type: boolean}
        reason: {type: string, description: For the audit log}
    Changed:
      type: object
      properties:
        record: {$ref: "#/components/schemas/Record"}
        error: {type: string}
    Report:
      type: object
      properties:
        results: {type: array, items: {$ref: "#/components/schemas/Changed"}}
    Problem:
      type: object
      properties:
        status: {type: integer}
        title: {type: string}
        detail: {type: string}
        record: {type: string, description: The id of the first record that stopped a change}
        forcible: {type: boolean, description: Whether that record can be released with force}
