#include "answer.h"

#include "base/log.h"

static const struct outcome {
	int code;
	unsigned status;
	const char *connect_code;
} outcomes[] = {
	{ EINVAL, 400, "invalid_argument" },
	{ EBADMSG, 400, "invalid_argument" },
	{ EKEYREJECTED, 401, "unauthenticated" },
	{ EACCES, 403, "permission_denied" },
	{ ENOENT, 404, "not_found" },
	{ EOPNOTSUPP, 405, "unimplemented" },
	{ EEXIST, 409, "already_exists" },
	{ EBUSY, 409, "aborted" },
	{ EFBIG, 413, "resource_exhausted" },
	{ EMSGSIZE, 413, "resource_exhausted" },
	{ EMEDIUMTYPE, 415, "unimplemented" },
	{ EDQUOT, 429, "resource_exhausted" },
	{ ENOSYS, 501, "unimplemented" },
	{ ESRCH, 502, "unavailable" },
	{ ECONNREFUSED, 502, "unavailable" },
	{ EPIPE, 502, "unavailable" },
	{ EPROTO, 502, "unavailable" },
	{ EAGAIN, 503, "unavailable" },
	{ ENOTCONN, 503, "unavailable" },
	{ ETIMEDOUT, 504, "deadline_exceeded" },
	{ ENOSPC, 507, "resource_exhausted" },
	{ 0, 500, "internal" },
};

static const struct outcome *outcome_of(int code)
{
	const struct outcome *outcome = outcomes;

	while (outcome->code && outcome->code != code)
		outcome++;
	return outcome;
}

unsigned answer_status_of(int code)
{
	return outcome_of(code)->status;
}

const char *answer_connect_code_of(int code)
{
	return outcome_of(code)->connect_code;
}

void answer_clear(struct answer *answer)
{
	bh_buf_free(&answer->headers);
	bh_buf_free(&answer->body);
	*answer = (struct answer){ 0 };
}

void answer_add_header(struct answer *answer, const char *name, const char *value)
{
	bh_buf_append(&answer->headers, name, strlen(name) + 1);
	bh_buf_append(&answer->headers, value, strlen(value) + 1);
}

void answer_start(struct answer *answer, unsigned status, const char *type)
{
	answer->status = status;
	if (!type)
		return;
	answer_add_header(answer, "Content-Type", type);
	answer_add_header(answer, "X-Content-Type-Options", "nosniff");
}

void answer_stream(struct answer *answer, unsigned status, const char *type, uint64_t size)
{
	answer_start(answer, status, type);
	answer->streams = true;
	answer->size = size;
}

void answer_add_json(struct answer *answer, struct json_writer *json)
{
	bh_auto(bh_freep) char *text = json_writer_finish(json);

	bh_buf_append(&answer->body, text, strlen(text));
}

void answer_json(struct answer *answer, unsigned status, struct json_writer *json)
{
	answer_start(answer, status, "application/json");
	answer_add_json(answer, json);
}

void answer_error(struct exchange *exchange, const struct bh_err *err)
{
	unsigned status = answer_status_of(err->code);
	struct json_writer *json = json_begin();

	json_put_uint(json, "code", status);
	json_put_string(json, "message", err->text);
	if (status == 502 && exchange->access.id)
		json_put_string(json, "sandboxId", exchange->access.id);
	if (err->code == ECONNREFUSED)
		json_put_uint(json, "port", exchange->access.port);
	json_close_object(json);
	answer_json(&exchange->answer, status, json);
	if (err->code == EAGAIN || err->code == ENOTCONN)
		answer_add_header(&exchange->answer, "Retry-After", "1");
	else
		answer_add_header(&exchange->answer, "Should-Retry", "false");
}

struct json_writer *json_begin(void)
{
	struct json_writer *json = json_writer_new(0);

	json_open_object(json, NULL);
	return json;
}

void json_put_pairs(struct json_writer *json, const char *key, Oci__StringEntry *const *pairs,
		    size_t count)
{
	json_open_object(json, key);
	for (size_t i = 0; i < count; i++)
		json_put_string(json, pairs[i]->key, pairs[i]->value);
	json_close_object(json);
}

void json_put_strings(struct json_writer *json, const char *key, char *const *strings, size_t count)
{
	json_open_array(json, key);
	for (size_t i = 0; i < count; i++)
		json_put_string(json, NULL, strings[i]);
	json_close_array(json);
}

void json_put_time(struct json_writer *json, const char *key, int64_t unix_ns)
{
	char text[BH_TIMESTAMP_SIZE];

	json_put_string(json, key, bh_timestamp(bh_max(unix_ns, 0), text));
}
