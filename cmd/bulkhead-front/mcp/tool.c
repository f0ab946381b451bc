#include "mcp/tool.h"

#include <inttypes.h>

#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "broker.h"
#include "mcp/message.h"
#include "protocol/serve_launch.h"
#include "text.h"

static const struct tool *const tools[] = {
	&tool_create_sandbox, &tool_list_sandboxes, &tool_kill_sandbox, &tool_fork_sandbox,
	&tool_run_command,    &tool_start_command,  &tool_poll_command, &tool_run_code,
	&tool_read_file,      &tool_write_file,	    &tool_list_files,	&tool_get_port_url,
};

static void describe_parameter(struct json_writer *json, const struct tool_parameter *parameter)
{
	static const char *const types[] = {
		[TOOL_TEXT] = "string", [TOOL_NUMBER] = "integer", [TOOL_FLAG] = "boolean"
	};
	size_t count = 0;

	json_open_object(json, parameter->name);
	json_put_string(json, "type", types[parameter->type]);
	json_put_string(json, "description", parameter->description);
	if (parameter->type == TOOL_NUMBER) {
		json_put_uint(json, "minimum", parameter->least);
		json_put_uint(json, "maximum", parameter->most);
	}
	if (parameter->type == TOOL_NUMBER && !parameter->required)
		json_put_uint(json, "default", parameter->preset);
	while (parameter->choices && parameter->choices[count])
		count++;
	if (count > 0)
		json_put_strings(json, "enum", (char *const *)parameter->choices, count);
	json_close_object(json);
}

static void describe_input(struct json_writer *json, const struct tool *tool)
{
	json_open_object(json, "inputSchema");
	json_put_string(json, "type", "object");
	json_open_object(json, "properties");
	for (const struct tool_parameter *each = tool->parameters; each->name; each++)
		describe_parameter(json, each);
	json_close_object(json);
	json_open_array(json, "required");
	for (const struct tool_parameter *each = tool->parameters; each->name; each++)
		if (each->required)
			json_put_string(json, NULL, each->name);
	json_close_array(json);
	json_put_bool(json, "additionalProperties", false);
	json_close_object(json);
}

void tool_list(struct json_writer *json)
{
	json_open_array(json, "tools");
	for (size_t i = 0; i < bh_countof(tools); i++) {
		json_open_object(json, NULL);
		json_put_string(json, "name", tools[i]->name);
		json_put_string(json, "description", tools[i]->description);
		describe_input(json, tools[i]);
		json_open_object(json, "annotations");
		json_put_bool(json, "readOnlyHint", tools[i]->only_reads);
		json_close_object(json);
		json_close_object(json);
	}
	json_close_array(json);
}

static int read_text(const struct tool_parameter *parameter, struct json_span value, char **out,
		     struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 }, choices = { 0 };

	if (!json_span_read(value, &text))
		return bh_refuse(err, EINVAL, "%s must be a string", parameter->name);
	if (parameter->most && text.size > parameter->most)
		return bh_refuse(err, EINVAL, "%s may have at most %" PRIu64 " bytes",
				 parameter->name, parameter->most);
	*out = bh_strdup(bh_buf_text(&text));
	for (const char *const *choice = parameter->choices; choice && *choice; choice++) {
		if (bh_streq(*choice, *out))
			return 0;
		bh_buf_printf(&choices, "%s%s", choices.size ? " or " : "", *choice);
	}
	return choices.size ? bh_refuse(err, EINVAL, "%s must be %s", parameter->name,
					bh_buf_text(&choices))
			    : 0;
}

/* To JSON Schema, 5.0 is an integer too. */
static int read_number(const struct tool_parameter *parameter, struct json_span value,
		       uint64_t *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = bh_format("%.*s", (int)value.size, value.text);
	char *end;
	double number = strtod(text, &end);

	if (*end || number < (double)parameter->least || number > (double)parameter->most ||
	    number != (double)(uint64_t)number)
		return bh_refuse(err, EINVAL,
				 "%s must be a whole number from %" PRIu64 " to %" PRIu64,
				 parameter->name, parameter->least, parameter->most);
	*out = (uint64_t)number;
	return 0;
}

static int read_argument(const struct tool_parameter *parameter, struct json_span value,
			 struct tool_args *args, struct bh_err *err)
{
	void *place = (char *)args + parameter->place;

	if (parameter->type == TOOL_NUMBER)
		*(uint64_t *)place = parameter->preset;
	if (!value.text)
		return parameter->required
			       ? bh_refuse(err, EINVAL, "%s is missing", parameter->name)
			       : 0;
	if (parameter->type == TOOL_TEXT)
		return read_text(parameter, value, place, err);
	if (parameter->type == TOOL_NUMBER)
		return read_number(parameter, value, place, err);
	*(bool *)place = json_span_is(value, "true");
	return *(bool *)place || json_span_is(value, "false")
		       ? 0
		       : bh_refuse(err, EINVAL, "%s must be true or false", parameter->name);
}

struct key_check {
	const struct tool *tool;
	struct bh_err *err;
	int result;
};

static bool check_key(void *context, const char *key, struct json_span value)
{
	bh_auto(bh_buf_free) struct bh_buf known = { 0 };
	struct key_check *check = context;

	for (const struct tool_parameter *each = check->tool->parameters; each->name; each++) {
		if (bh_streq(each->name, key))
			return true;
		bh_buf_printf(&known, "%s%s", known.size ? ", " : "", each->name);
	}
	check->result =
		bh_refuse(check->err, EINVAL, "%s has no argument \"%.64s\": it takes %s",
			  check->tool->name, key, known.size ? bh_buf_text(&known) : "none");
	return false;
}

/* Decoding them to nothing refuses what no string of ours can hold, such as a NUL. */
static int read_arguments(const struct tool *tool, struct json_span arguments,
			  struct tool_args *args, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Empty *nothing = NULL;
	struct key_check check = { tool, err };

	if (arguments.text && json_decode(arguments.text, arguments.size, &serve__empty__descriptor,
					  0, &nothing, err) < 0)
		return bh_wrap(err, "the arguments");
	json_span_each(arguments, check_key, &check);
	for (const struct tool_parameter *each = tool->parameters; each->name && !check.result;
	     each++)
		check.result = read_argument(each, json_span_get(arguments, each->name), args, err);
	return check.result;
}

static void free_run(const struct tool *tool, struct tool_run *run)
{
	for (const struct tool_parameter *each = tool->parameters; each->name; each++)
		if (each->type == TOOL_TEXT)
			bh_freep((char *)&run->args + each->place);
	for (size_t i = 0; i < run->attachment_count; i++)
		bh_buf_free(&run->attachments[i].data);
	bh_closep(&run->guest.guest_fd);
	bh_message_free(run->sandbox);
	bh_buf_free(&run->text);
}

int tool_record(const struct exchange *client, const char *key, Serve__ToolCall tool,
		struct bh_err *err)
{
	Serve__Call call = SERVE__CALL__INIT;

	call.key = (char *)key;
	call.peer = (char *)client->peer;
	call.tool = &tool;
	return broker_call("RecordTool", &call, NULL, NULL, err);
}

int tool_ask_broker(const struct tool_run *run, const char *method, Serve__Body body, void *reply,
		    struct bh_err *err)
{
	Serve__Call call = SERVE__CALL__INIT;

	body.has_timeout = true;
	body.timeout = mcp_config->idle_s;
	call.key = (char *)run->key;
	call.peer = (char *)run->client->peer;
	call.id = run->args.sandbox_id;
	call.body = &body;
	if (broker_call(method, &call, NULL, reply, err) == 0)
		return 0;
	if (err->code == ENOENT && call.id)
		return bh_refuse(
			err, ENOENT,
			"there is no sandbox \"%.64s\": list_sandboxes shows those that exist",
			call.id);
	return bh_err_result(err);
}

static int enter(struct tool_run *run, struct bh_err *err)
{
	Serve__Access *access = &run->guest.access;

	if (tool_ask_broker(run, "Connect", (Serve__Body)SERVE__BODY__INIT, &run->sandbox, err) < 0)
		return bh_err_result(err);
	serve__access__init(access);
	access->id = run->sandbox->id;
	access->port = SERVE_PORT_ENVD;
	access->envd_token = run->sandbox->tenancy->envd_token;
	access->traffic_token = run->sandbox->tenancy->traffic_token;
	access->peer = (char *)run->client->peer;
	run->guest.client_fd = run->client->client_fd;
	run->guest.deadline_ms = bh_deadline_ms(TOOL_PATIENCE_S * INT64_C(1000));
	return 0;
}

int tool_check(const struct tool_run *run, int64_t deadline_ms, struct bh_err *err)
{
	if (mcp_is_cancelled(run->client))
		return bh_refuse(err, ECANCELED, "the call was cancelled");
	return bh_left_ms(deadline_ms) == 0
		       ? bh_refuse(err, ETIMEDOUT, "the sandbox has not answered in time")
		       : 0;
}

const char *tool_image_type(const struct bh_buf *data)
{
	const char *start = bh_buf_text(data);

	if (bh_skip_prefix(start, "\x89PNG\r\n\x1a\n"))
		return "image/png";
	if (bh_skip_prefix(start, "\xff\xd8\xff"))
		return "image/jpeg";
	if (bh_skip_prefix(start, "GIF87a") || bh_skip_prefix(start, "GIF89a"))
		return "image/gif";
	return data->size > 12 && bh_skip_prefix(start, "RIFF") && bh_skip_prefix(start + 8, "WEBP")
		       ? "image/webp"
		       : NULL;
}

void tool_attach_text(struct tool_run *run, const char *text)
{
	bh_buf_printf(&run->attachments[run->attachment_count++].data, "%s", text);
}

/* A result's images share the limit, which keeps its line within a client's 10 MiB. */
bool tool_attach_image(struct tool_run *run, const struct bh_buf *data)
{
	const char *type = tool_image_type(data);
	size_t size = data->size;

	for (size_t i = 0; i < run->attachment_count; i++)
		size += run->attachments[i].data.size / 4 * 3;
	if (!type || size > TOOL_IMAGE_SIZE_MAX || run->attachment_count == TOOL_ATTACHMENTS_MAX)
		return false;
	run->attachments[run->attachment_count].image_type = type;
	text_add_base64(&run->attachments[run->attachment_count++].data, data->data, data->size);
	return true;
}

static void put_block(struct json_writer *json, const char *image_type, const struct bh_buf *data)
{
	json_open_object(json, NULL);
	json_put_string(json, "type", image_type ? "image" : "text");
	json_put_string(json, image_type ? "data" : "text", bh_buf_text(data));
	if (image_type)
		json_put_string(json, "mimeType", image_type);
	json_close_object(json);
}

static void put_result(struct json_writer *json, const struct tool_run *run)
{
	json_open_array(json, "content");
	if (run->text.size > 0)
		put_block(json, NULL, &run->text);
	for (size_t i = 0; i < run->attachment_count; i++)
		put_block(json, run->attachments[i].image_type, &run->attachments[i].data);
	json_close_array(json);
	json_put_bool(json, "isError", run->failed);
}

/* refusal may be NULL. */
static int record(const struct tool_run *run, const char *name, const struct bh_err *refusal,
		  struct bh_err *err)
{
	bh_auto(bh_freep) char *short_name = bh_format("%.*s", NAME_MAX, name);
	Serve__ToolCall tool = SERVE__TOOL_CALL__INIT;

	tool.name = short_name;
	tool.sandbox_id = run->args.sandbox_id;
	tool.refusal = refusal ? (char *)refusal->text : NULL;
	return tool_record(run->client, run->key, tool, err);
}

static int refuse(const struct tool_run *run, const char *name, struct bh_err *err)
{
	struct bh_err ignored;

	record(run, name, err, &ignored);
	return bh_err_result(err);
}

static int carry_out(const struct tool *tool, struct json_span arguments, struct tool_run *run,
		     struct bh_err *err)
{
	if (read_arguments(tool, arguments, &run->args, err) < 0)
		return refuse(run, tool->name, err);
	if (record(run, tool->name, NULL, err) < 0 || (tool->enters && enter(run, err) < 0))
		return bh_err_result(err);
	return tool_check(run, BH_FOREVER, err) ?: tool->run(run, err);
}

int tool_call(struct exchange *client, const char *key, const char *name,
	      struct json_span arguments, struct json_writer *json, struct bh_err *err)
{
	struct tool_run run = { client, key, .guest.guest_fd = -1 };
	const struct tool *tool = NULL;

	for (size_t i = 0; i < bh_countof(tools); i++)
		tool = bh_streq(tools[i]->name, name) ? tools[i] : tool;
	if (!tool) {
		bh_err_set(err, ENOENT, false, "there is no tool \"%.64s\": see tools/list", name);
		return refuse(&run, name, err);
	}
	if (carry_out(tool, arguments, &run, err) < 0) {
		bh_buf_printf(&run.text, "%s\n", err->text);
		run.failed = true;
	}
	put_result(json, &run);
	free_run(tool, &run);
	return 0;
}
