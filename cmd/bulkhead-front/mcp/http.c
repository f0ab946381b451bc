/* MCP's Streamable HTTP, at /mcp. Each POST has one message, and gets one answer in plain JSON. */
#include "answer.h"
#include "base/alloc.h"
#include "broker.h"
#include "mcp/message.h"
#include "mcp/tool.h"
#include "text.h"

#define SESSION_HEADER "Mcp-Session-Id"

/* The Host proves nothing, as a hostile page's name can be made to lead here. */
static bool is_foreign(const char *origin)
{
	const char *name = bh_skip_prefix(origin, "https://") ?: bh_skip_prefix(origin, "http://");

	return !bh_streq(origin, mcp_config->url) && !bh_streq(name, mcp_config->domain);
}

static int refuse_origin(const struct exchange *exchange, const char *origin, struct bh_err *err)
{
	Serve__ToolCall refused = SERVE__TOOL_CALL__INIT;
	struct bh_err ignored;

	bh_err_set(err, EACCES, false, "pages from %.200s may not call /mcp", origin);
	refused.refusal = err->text;
	tool_record(exchange, exchange_key(exchange), refused, &ignored);
	return bh_err_result(err);
}

static int mcp_begin(struct exchange *exchange, struct bh_err *err)
{
	const char *origin = exchange_header(exchange, "Origin");
	Serve__Call call = SERVE__CALL__INIT;

	if (origin && is_foreign(origin))
		return refuse_origin(exchange, origin, err);
	call.key = (char *)exchange_key(exchange);
	call.peer = (char *)exchange->peer;
	if (broker_call("CheckKey", &call, NULL, NULL, err) < 0)
		return bh_err_result(err);
	if (!bh_streq(exchange->method, "POST"))
		return bh_refuse(err, EOPNOTSUPP, "/mcp takes POST");
	if (!exchange_has_type(exchange, "application/json"))
		return bh_refuse(err, EMEDIUMTYPE, "/mcp takes application/json");
	return 0;
}

static void mcp_fail(struct exchange *exchange, const struct bh_err *err)
{
	struct bh_err worded = *err;

	if (err->code == EKEYREJECTED) {
		bh_err_set(
			&worded, EKEYREJECTED, false,
			"the API key is missing or wrong: send Authorization: Bearer KEY, or X-API-Key: KEY");
		answer_add_header(&exchange->answer, "WWW-Authenticate", "Bearer");
	}
	if (err->code == EOPNOTSUPP)
		answer_add_header(&exchange->answer, "Allow", "POST");
	answer_error(exchange, &worded);
}

/* A client may wrap any value as =?base64?...?=. */
static void check_header(struct mcp_message *message, const char *name, const char *expected)
{
	const char *given = exchange_header(message->client, name);
	bh_auto(bh_buf_free) struct bh_buf wrapped = { 0 };

	bh_buf_printf(&wrapped, "=?base64?");
	text_add_base64(&wrapped, expected ?: "", strlen(expected ?: ""));
	bh_buf_printf(&wrapped, "?=");
	if (!bh_streq(given, expected) && !bh_streq(given, bh_buf_text(&wrapped)))
		mcp_refuse(message, MCP_HEADER_MISMATCH, "the header %s does not match the body",
			   name);
}

/* A proxy may have acted on the headers, so they must say what the body does. */
static void check_headers(struct mcp_message *message)
{
	const char *version = exchange_header(message->client, "MCP-Protocol-Version");
	bh_auto(bh_freep) char *name = json_span_get_text(message->params, "name");

	if (message->version || bh_streq(version, MCP_STATELESS_VERSION))
		check_header(message, "MCP-Protocol-Version", message->version);
	else
		message->version = bh_strdup(version);
	mcp_check_version(message);
	if (!bh_streq(message->version, MCP_STATELESS_VERSION))
		return;
	check_header(message, "Mcp-Method", message->method);
	if (bh_streq(message->method, "tools/call"))
		check_header(message, "Mcp-Name", name);
}

static unsigned status_of(const struct mcp_message *message)
{
	if (message->code == MCP_NO_METHOD)
		return bh_streq(message->version, MCP_STATELESS_VERSION) ? 404 : 200;
	return !message->code || message->code == MCP_BAD_PARAMS ? 200 : 400;
}

/* A session is never looked up. It only keeps apart the ids of clients that share a key. */
static int mcp_finish(struct exchange *exchange, struct bh_err *err)
{
	bh_auto(mcp_message_free) struct mcp_message message = {
		exchange, exchange_key(exchange), exchange_header(exchange, SESSION_HEADER)
	};
	bh_auto(bh_freep) char *text = NULL, *session = mcp_new_id();
	struct answer *answer = &exchange->answer;

	mcp_read(&message, (struct json_span){ bh_buf_text(&exchange->body), exchange->body.size });
	if (message.id)
		check_headers(&message);
	text = mcp_answer(&message);
	answer_start(answer, text ? status_of(&message) : 202, text ? "application/json" : NULL);
	bh_buf_printf(&answer->body, "%s", text ?: "");
	if (bh_streq(message.method, "initialize"))
		answer_add_header(answer, SESSION_HEADER, session);
	if (message.id && !text) /* its cancellation has shut the socket down */
		answer_add_header(answer, "Connection", "close");
	return 0;
}

const struct handler mcp_handler = {
	.body_max = MCP_MESSAGE_MAX,
	.begin = mcp_begin,
	.finish = mcp_finish,
	.fail = mcp_fail,
};
