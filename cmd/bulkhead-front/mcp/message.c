#include "mcp/message.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <utlist.h>

#include "answer.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/thread.h"
#include "mcp/tool.h"

#define META "io.modelcontextprotocol/"
#define ID_SIZE_MAX 1024
#define CACHE_MS 3600000

#define INSTRUCTIONS                                                                                 \
	"These tools run commands and code in sandboxes, which are virtual machines apart from the " \
	"user's computer. Call create_sandbox first, and pass its sandbox_id to the others. A "      \
	"sandbox reaches only the hosts that the user has named in bulkhead's --allow."

/* Newest first. What differs among those with a handshake is nothing that we use. */
static char *const versions[] = { MCP_STATELESS_VERSION, "2025-11-25", "2025-06-18", "2025-03-26",
				  "2024-11-05" };

const Serve__FrontConfig *mcp_config;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mcp_message *cancellable;

char *mcp_new_id(void)
{
	uint64_t number;

	if (TEMP_FAILURE_RETRY(getrandom(&number, sizeof(number), 0)) != sizeof(number))
		abort();
	return bh_format("%0*" PRIx64, MCP_ID_LENGTH, number);
}

bool mcp_is_cancelled(const struct exchange *client)
{
	return bh_wait_fd(client->client_fd, POLLRDHUP, 0) > 0;
}

void mcp_refuse(struct mcp_message *message, enum mcp_code code, const char *format, ...)
{
	va_list args;

	if (message->code)
		return;
	va_start(args, format);
	message->code = code;
	message->refusal = bh_vformat(format, args);
	va_end(args);
}

static bool is_spoken(const char *version)
{
	for (size_t i = 0; i < bh_countof(versions); i++)
		if (bh_streq(versions[i], version))
			return true;
	return false;
}

void mcp_check_version(struct mcp_message *message)
{
	if (message->version && !is_spoken(message->version))
		mcp_refuse(message, MCP_BAD_VERSION,
			   "bulkhead does not speak that revision of MCP");
}

/* Returns a member that is a string or a number as JSON, or else NULL. */
static char *read_id(struct json_span object, const char *key)
{
	const struct json_span id = json_span_get(object, key);
	bh_auto(bh_freep) char *text = NULL;
	struct json_writer *json;

	if (!id.text || id.size > ID_SIZE_MAX)
		return NULL;
	if (strchr("-0123456789", *id.text))
		return bh_format("%.*s", (int)id.size, id.text);
	text = json_span_get_text(object, key);
	if (!text)
		return NULL;
	json = json_writer_new(0);
	json_put_string(json, NULL, text);
	return json_writer_finish(json);
}

/* Every wait of a call watches its client's socket, so shutting that down ends them all. */
static void cancel(const struct mcp_message *notice)
{
	bh_auto(bh_freep) char *id = read_id(notice->params, "requestId");
	bh_guard(&lock);

	for (const struct mcp_message *call = cancellable; call; call = call->next)
		if (bh_streq(call->id, id) && bh_streq(call->session, notice->session) &&
		    bh_streq(call->key, notice->key))
			shutdown(call->client->client_fd, SHUT_RD);
}

static void check_envelope(struct mcp_message *message, struct json_span text)
{
	bh_auto(bh_freep) char *protocol = json_span_get_text(text, "jsonrpc");

	if (!json_span_is_valid(text))
		mcp_refuse(message, MCP_NOT_JSON, "the message is not JSON in UTF-8");
	else if (!json_span_is_object(text))
		mcp_refuse(message, MCP_BAD_REQUEST,
			   "send one JSON object at a time, and no batch");
	else if (!bh_streq(protocol, "2.0"))
		mcp_refuse(message, MCP_BAD_REQUEST, "jsonrpc must be \"2.0\"");
	else if (!message->id && json_span_get(text, "id").text)
		mcp_refuse(message, MCP_BAD_REQUEST, "id must be a number or a short string");
	else if (!message->method &&
		 (json_span_get(text, "result").text || json_span_get(text, "error").text))
		free(bh_take(&message->id)); /* an answer gets none */
	else if (!message->method)
		mcp_refuse(message, MCP_BAD_REQUEST, "method must be a string");
	else if (message->id && message->params.text && !json_span_is_object(message->params))
		mcp_refuse(message, MCP_BAD_PARAMS, "params must be an object");
}

bool mcp_is_slow(const struct mcp_message *message)
{
	return !message->code && message->id && bh_streq(message->method, "tools/call");
}

void mcp_read(struct mcp_message *message, struct json_span text)
{
	message->id = read_id(text, "id");
	message->method = json_span_get_text(text, "method");
	message->params = json_span_get(text, "params");
	message->version =
		json_span_get_text(json_span_get(message->params, "_meta"), META "protocolVersion");
	check_envelope(message, text);
	if (!message->code && bh_streq(message->method, "notifications/cancelled"))
		cancel(message);

	bh_guard(&lock);
	if (message->session && mcp_is_slow(message))
		DL_APPEND(cancellable, message);
}

void mcp_message_free(struct mcp_message *message)
{
	bh_guard(&lock);

	if (message->prev)
		DL_DELETE(cancellable, message);
	free(message->id);
	free(message->method);
	free(message->version);
	free(message->refusal);
}

static void put_identity(struct json_writer *json, const char *key)
{
	json_open_object(json, key);
	json_put_string(json, "name", "bulkhead");
	json_put_string(json, "version", BULKHEAD_VERSION);
	json_close_object(json);
}

static void put_offer(struct json_writer *json)
{
	json_open_object(json, "capabilities");
	json_open_object(json, "tools");
	json_close_object(json);
	json_close_object(json);
	json_put_string(json, "instructions", INSTRUCTIONS);
}

static void initialize(struct mcp_message *message, struct json_writer *json)
{
	bh_auto(bh_freep) char *asked = json_span_get_text(message->params, "protocolVersion");
	bool agrees = is_spoken(asked) && !bh_streq(asked, MCP_STATELESS_VERSION);

	json_put_string(json, "protocolVersion", agrees ? asked : versions[1]);
	put_identity(json, "serverInfo");
	put_offer(json);
}

static void discover(struct mcp_message *message, struct json_writer *json)
{
	json_put_strings(json, "supportedVersions", versions, bh_countof(versions));
	put_offer(json);
}

static void list_tools(struct mcp_message *message, struct json_writer *json)
{
	tool_list(json);
}

static void call_tool(struct mcp_message *message, struct json_writer *json)
{
	bh_auto(bh_freep) char *name = json_span_get_text(message->params, "name");
	struct bh_err err;

	if (tool_call(message->client, message->key, name ?: "",
		      json_span_get(message->params, "arguments"), json, &err) < 0)
		mcp_refuse(message, MCP_BAD_PARAMS, "%s", err.text);
}

static const struct method {
	const char *name;
	void (*put_result)(struct mcp_message *message, struct json_writer *json); /* optional */
	bool may_be_cached;
} methods[] = {
	{ "initialize", initialize },	    { "server/discover", discover, true }, { "ping" },
	{ "tools/list", list_tools, true }, { "tools/call", call_tool },
};

/* With no handshake, each result says what it is and whose. */
static void put_stateless(struct json_writer *json, const struct method *method)
{
	json_put_string(json, "resultType", "complete");
	if (method->may_be_cached) {
		json_put_uint(json, "ttlMs", CACHE_MS);
		json_put_string(json, "cacheScope", "private");
	}
	json_open_object(json, "_meta");
	put_identity(json, META "serverInfo");
	json_close_object(json);
}

static char *write_result(struct mcp_message *message)
{
	const struct method *method = NULL;
	struct json_writer *json;

	for (size_t i = 0; i < bh_countof(methods); i++)
		method = bh_streq(methods[i].name, message->method) ? &methods[i] : method;
	if (!method) {
		mcp_refuse(message, MCP_NO_METHOD, "bulkhead has no method \"%.64s\"",
			   message->method);
		return NULL;
	}
	json = json_begin();
	if (method->put_result)
		method->put_result(message, json);
	if (bh_streq(message->version, MCP_STATELESS_VERSION) || method->put_result == discover)
		put_stateless(json, method);
	json_close_object(json);
	return json_writer_finish(json);
}

static char *write_error(const struct mcp_message *message)
{
	bh_auto(bh_freep) char *requested = bh_format("%.64s", message->version ?: "");
	struct json_writer *json = json_begin();

	json_put_int(json, "code", message->code);
	json_put_string(json, "message", message->refusal);
	if (message->code == MCP_BAD_VERSION) {
		json_open_object(json, "data");
		json_put_strings(json, "supported", versions, bh_countof(versions));
		json_put_string(json, "requested", requested);
		json_close_object(json);
	}
	json_close_object(json);
	return json_writer_finish(json);
}

char *mcp_answer(struct mcp_message *message)
{
	bh_auto(bh_freep) char *result = NULL, *error = NULL;

	if (!message->id && !message->code)
		return NULL;
	mcp_check_version(message);
	result = message->code ? NULL : write_result(message);
	error = message->code ? write_error(message) : NULL;
	if (mcp_is_slow(message) && mcp_is_cancelled(message->client))
		return NULL;
	return bh_format("{\"jsonrpc\":\"2.0\",\"id\":%s,\"%s\":%s}", message->id ?: "null",
			 error ? "error" : "result", error ?: result);
}
