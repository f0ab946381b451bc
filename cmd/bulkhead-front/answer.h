/* Setting an exchange's answer. */
#pragma once

#include "exchange.h"
#include "oci/oci.pb-c.h"

void answer_clear(struct answer *answer);
void answer_add_header(struct answer *answer, const char *name, const char *value);

/* type is NULL if there is no body. */
void answer_start(struct answer *answer, unsigned status, const char *type);

/* Starts one whose handler produces the body. */
void answer_stream(struct answer *answer, unsigned status, const char *type, uint64_t size);

/* Both free the writer. */
void answer_add_json(struct answer *answer, struct json_writer *json);
void answer_json(struct answer *answer, unsigned status, struct json_writer *json);

/* Answers with {code, message}, where the code is the status. */
void answer_error(struct exchange *exchange, const struct bh_err *err);

/* What an errno is in HTTP, and in the Connect protocol. */
unsigned answer_status_of(int code);
const char *answer_connect_code_of(int code);

/* Returns a writer in which an object is open. */
struct json_writer *json_begin(void);
void json_put_pairs(struct json_writer *json, const char *key, Oci__StringEntry *const *pairs,
		    size_t count);
void json_put_strings(struct json_writer *json, const char *key, char *const *strings,
		      size_t count);
void json_put_time(struct json_writer *json, const char *key, int64_t unix_ns);
