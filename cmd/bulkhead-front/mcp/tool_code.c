/* The tool that runs code. It is a client of the interpreter's port, through our own proxy. */
#include <inttypes.h>

#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "guest.h"
#include "mcp/clip.h"
#include "mcp/tool.h"
#include "protocol/serve_launch.h"
#include "text.h"

#define EVENT_SIZE_MAX (12 * BH_MIB)
#define REFUSAL_SIZE_MAX (4 * BH_KIB)

struct execution {
	struct tool_run *run;
	struct clip out, errors, results, failure;
	struct bh_buf line;
	bool is_overlong; /* the line is dropped */
	size_t dropped;	  /* results */
	bool ended;
};

static void execution_free(struct execution *execution)
{
	clip_free(&execution->out);
	clip_free(&execution->errors);
	clip_free(&execution->results);
	clip_free(&execution->failure);
	bh_buf_free(&execution->line);
}

/* Returns whether the event has a member of that name that is not empty. */
static bool add_member(struct clip *clip, struct json_span event, const char *key, const char *end)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	if (!json_span_read(json_span_get(event, key), &text) || text.size == 0)
		return false;
	bh_buf_printf(&text, "%s", end);
	clip_add(clip, text.data, text.size);
	return true;
}

static void take_result(struct execution *execution, struct json_span event)
{
	bh_auto(bh_freep) char *coded =
		json_span_get_text(event, "png") ?: json_span_get_text(event, "jpeg");
	bh_auto(bh_buf_free) struct bh_buf image = { 0 };
	struct clip *results = &execution->results;

	if (coded &&
	    !(text_from_base64(coded, &image) && tool_attach_image(execution->run, &image)))
		execution->dropped++;
	if (!add_member(results, event, "markdown", "\n") &&
	    !add_member(results, event, "text", "\n"))
		add_member(results, event, "html", "\n");
}

static void take_event(struct execution *execution, struct json_span event)
{
	bh_auto(bh_freep) char *type = json_span_get_text(event, "type");

	if (bh_streq(type, "stdout") || bh_streq(type, "stderr")) {
		add_member(bh_streq(type, "stdout") ? &execution->out : &execution->errors, event,
			   "text", "");
	} else if (bh_streq(type, "result")) {
		take_result(execution, event);
	} else if (bh_streq(type, "error")) {
		execution->run->failed = true;
		add_member(&execution->failure, event, "name", ": ");
		add_member(&execution->failure, event, "value", "\n");
		add_member(&execution->failure, event, "traceback", "\n");
	}
	execution->ended |= bh_streq(type, "end_of_execution");
}

static void take_bytes(struct execution *execution, const char *data, size_t size)
{
	struct bh_buf *line = &execution->line;
	struct bh_err ignored;

	for (const char *end = data + size, *stop; data < end; data = stop + (stop < end)) {
		stop = memchr(data, '\n', end - data) ?: end;
		execution->is_overlong = execution->is_overlong ||
					 line->size + (stop - data) > EVENT_SIZE_MAX ||
					 exchange_keep(execution->run->client, line, data,
						       stop - data, &ignored) < 0;
		if (stop == end)
			continue;
		if (execution->is_overlong)
			execution->dropped++;
		else
			take_event(execution, (struct json_span){ bh_buf_text(line), line->size });
		execution->is_overlong = false;
		bh_buf_free(line);
	}
}

static int follow(struct execution *execution, struct exchange *port, struct bh_err *err)
{
	struct tool_run *run = execution->run;
	char data[16 * BH_KIB];
	ssize_t size;

	port->deadline_ms = bh_deadline_ms((int64_t)run->args.timeout_seconds * 1000);
	while (!execution->ended && tool_check(run, port->deadline_ms, err) == 0 &&
	       (size = exchange_read(port, data, sizeof(data))) > 0)
		take_bytes(execution, data, size);
	if (execution->ended)
		return 0;
	if (bh_left_ms(port->deadline_ms) == 0)
		return bh_refuse(err, ETIMEDOUT,
				 "The code was interrupted at its timeout of %" PRIu64
				 " seconds. For longer work, write a script and use start_command.",
				 run->args.timeout_seconds);
	return guest_explain(-EPIPE, err);
}

static void tell(const struct execution *execution)
{
	struct tool_run *run = execution->run;

	clip_write(&execution->out, "stdout", &run->text);
	clip_write(&execution->errors, "stderr", &run->text);
	clip_write(&execution->results, "result", &run->text);
	clip_write(&execution->failure, "error", &run->text);
	if (execution->dropped > 0)
		bh_buf_printf(
			&run->text,
			"[cut: %zu results or images are left out, as too large or too many]\n",
			execution->dropped);
	if (run->text.size == 0 && execution->ended)
		bh_buf_printf(&run->text, "[the code %s, and printed nothing]\n",
			      run->failed ? "failed" : "ran");
}

/* Both our proxy and the interpreter refuse with {code, message}. */
static int explain_refusal(struct exchange *port, struct bh_err *err)
{
	char text[REFUSAL_SIZE_MAX];
	ssize_t size = exchange_read(port, text, sizeof(text));
	const struct json_span body = { text, bh_max(size, 0) };
	bh_auto(bh_freep) char *message = json_span_get_text(body, "message");

	if (json_span_get(body, "port").text)
		return bh_refuse(
			err, ECONNREFUSED,
			"no interpreter runs in this sandbox: use run_command, or create one from the template code-interpreter-v1");
	return message ? bh_refuse(err, EINVAL, "%s", message)
		       : bh_refuse(err, EIO, "the interpreter has answered with status %u",
				   port->answer.status);
}

static int execute(struct tool_run *run, struct exchange *port, const char *body,
		   struct bh_err *err)
{
	bh_auto(execution_free) struct execution execution = { run };
	int result;

	exchange_begin(port);
	exchange_feed(port, body, strlen(body));
	exchange_finish(port);
	if (port->answer.status != 200)
		return explain_refusal(port, err);
	result = follow(&execution, port, err);
	tell(&execution);
	return result;
}

static char *write_request(const struct tool_args *args)
{
	struct json_writer *json = json_begin();

	json_put_string(json, "code", args->code);
	json_put_string(json, "language", args->language ?: "python");
	json_close_object(json);
	return json_writer_finish(json);
}

/* Closing the connection is what interrupts the code. */
static int run_code(struct tool_run *run, struct bh_err *err)
{
	bh_auto(bh_freep) char *body = write_request(&run->args);
	bh_auto(bh_freep) char *size = bh_format("%zu", strlen(body));
	bh_auto(bh_freep) char *number = bh_format("%d", SERVE_PORT_INTERPRETER);
	const struct header headers[] = {
		{ "E2b-Sandbox-Id", run->sandbox->id },
		{ "E2b-Sandbox-Port", number },
		{ "X-Access-Token", run->sandbox->tenancy->envd_token },
		{ "Content-Type", "application/json" },
		{ "Content-Length", size },
	};
	bh_auto(exchange_free) struct exchange port = {
		"POST",
		"/execute",
		run->client->peer,
		headers,
		bh_countof(headers),
		.client_fd = run->client->client_fd,
		.deadline_ms = run->guest.deadline_ms,
	};

	return execute(run, &port, body, err);
}

const struct tool tool_run_code = {
	"run_code",
	"Runs code in a sandbox as a notebook runs a cell, and returns what it prints, the value of its last expression, and any error. "
	"Plots from matplotlib come back as images. Variables and imports stay for the next call. "
	"The code is interrupted at its timeout. The sandbox must come from the default template.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID, TOOL_PARAMETER(code, TEXT, "The code.", true),
			TOOL_PARAMETER(language, TEXT, "python (the default), javascript or bash.",
				       .most = NAME_MAX),
			TOOL_TIMEOUT),
	.enters = true,
	.run = run_code,
};
