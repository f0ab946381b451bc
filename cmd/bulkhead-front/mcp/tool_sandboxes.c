/* The tools that make, find and end sandboxes, and name their ports. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "broker.h"
#include "guest.h"
#include "mcp/clip.h"
#include "mcp/message.h"
#include "mcp/tool.h"
#include "protocol/serve_launch.h"

#define DEFAULT_TEMPLATE "code-interpreter-v1"
#define FORKS_MAX 16

static const Serve__Body no_body = SERVE__BODY__INIT;

/* If the call was cancelled, nobody would learn of it, so it is killed. */
static void announce(struct tool_run *run, char *id)
{
	struct tool_run undo = { run->client, run->key, .args.sandbox_id = id };
	struct bh_err ignored;

	if (mcp_is_cancelled(run->client))
		tool_ask_broker(&undo, "Kill", no_body, NULL, &ignored);
	else
		bh_buf_printf(&run->text, "sandbox_id: %s\n", id);
}

static void tell_lifetime(struct tool_run *run)
{
	bh_buf_printf(&run->text,
		      "A sandbox is removed, with its files, after %u seconds without a call%s.\n",
		      mcp_config->idle_s,
		      run->key == mcp_config->stdio_key ? ", or when this MCP server ends" : "");
}

static int create_sandbox(struct tool_run *run, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Sandbox *sandbox = NULL;
	Serve__Body body = SERVE__BODY__INIT;

	body.template_id = run->args.template_id ?: DEFAULT_TEMPLATE;
	if (tool_ask_broker(run, "AwaitTemplate", body, NULL, err) < 0 ||
	    tool_check(run, BH_FOREVER, err) < 0 ||
	    tool_ask_broker(run, "Create", body, &sandbox, err) < 0)
		return bh_err_result(err);
	announce(run, sandbox->id);
	tell_lifetime(run);
	return 0;
}

const struct tool tool_create_sandbox = {
	"create_sandbox",
	"Creates a sandbox, a Linux virtual machine of its own, and returns the sandbox_id that the other tools take. "
	"By default it has Debian with Python (pandas, matplotlib), Node.js, git and sudo. "
	"It has none of the user's files, and can reach only the hosts that the user has allowed, which may be none. "
	"Files and processes stay from one call to the next, so keep using one sandbox for a task.",
	TOOL_PARAMETERS(
		{ "template", TOOL_TEXT, offsetof(struct tool_args, template_id),
		  "What to start from: \"" DEFAULT_TEMPLATE
		  "\" (the default, which run_code needs), \"base\", or the name of an image that the user has pulled.",
		  .most = NAME_MAX }),
	.run = create_sandbox,
};

static void list_one(struct clip *list, const Serve__Sandbox *sandbox)
{
	char end[BH_TIMESTAMP_SIZE];
	bh_auto(bh_freep) char *line = bh_format(
		"sandbox_id: %s, template: %s, %s until %.19sZ\n", sandbox->id,
		sandbox->tenancy->template_id, sandbox->running ? "running" : "paused, and ran",
		bh_timestamp(bh_max(sandbox->tenancy->end_ns, 0), end));

	clip_add(list, line, strlen(line));
}

static int list_sandboxes(struct tool_run *run, struct bh_err *err)
{
	bh_auto(clip_free) struct clip list = { 0 };
	bh_auto(bh_freep) char *token = NULL;
	Serve__Query query = SERVE__QUERY__INIT;
	Serve__Call call = SERVE__CALL__INIT;

	call.key = (char *)run->key;
	call.query = &query;
	do {
		bh_auto(bh_message_freep) Serve__Page *page = NULL;

		if (broker_call("List", &call, NULL, &page, err) < 0)
			return bh_err_result(err);
		for (size_t i = 0; i < page->n_sandboxes; i++)
			list_one(&list, page->sandboxes[i]);
		free(token);
		query.next_token = token = bh_take(&page->next_token);
	} while (token);
	clip_write(&list, "sandboxes", &run->text);
	if (list.total == 0)
		bh_buf_printf(&run->text, "There are no sandboxes.\n");
	return 0;
}

const struct tool tool_list_sandboxes = {
	"list_sandboxes",
	"Lists your sandboxes, newest first, each with its template and the time at which it ends if it is not used.",
	(const struct tool_parameter[]){ { 0 } },
	.only_reads = true,
	.run = list_sandboxes,
};

static int kill_sandbox(struct tool_run *run, struct bh_err *err)
{
	if (tool_ask_broker(run, "Kill", no_body, NULL, err) < 0)
		return bh_err_result(err);
	bh_buf_printf(&run->text, "The sandbox %s has been removed.\n", run->args.sandbox_id);
	return 0;
}

const struct tool tool_kill_sandbox = {
	"kill_sandbox",
	"Ends a sandbox and removes its files for good. Call it when you have finished with one, to free its memory.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID),
	.run = kill_sandbox,
};

static int fork_sandbox(struct tool_run *run, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Page *page = NULL;
	Serve__Body body = SERVE__BODY__INIT;

	body.has_count = true;
	body.count = run->args.count;
	if (tool_ask_broker(run, "Fork", body, &page, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < page->n_sandboxes; i++)
		announce(run, page->sandboxes[i]->id);
	if (page->n_failures == 0)
		return 0;
	return bh_refuse(err, EIO, "%zu of the %u copies did not start: %s", page->n_failures,
			 body.count, page->failures[0]->text);
}

const struct tool tool_fork_sandbox = {
	"fork_sandbox",
	"Copies a sandbox as it is now, with its files, its running processes and run_code's variables, and returns each copy's sandbox_id. "
	"The original runs on. Use it to try something risky, or several approaches from the same state.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID,
			TOOL_PARAMETER(count, NUMBER, "How many copies to make.", .least = 1,
				       .most = FORKS_MAX, .preset = 1)),
	.enters = true,
	.run = fork_sandbox,
};

/* Returns whether something listens on the port. */
static int knock(struct tool_run *run, struct bh_err *err)
{
	Envd__Request request = ENVD__REQUEST__INIT;

	request.kind = ENVD__REQUEST__KIND__DIAL;
	request.has_port = true;
	request.port = run->guest.access.port = run->args.port;
	if (guest_ask(&run->guest, &request, NULL, err) == 0)
		return true;
	return err->code == ECONNREFUSED ? false : bh_err_result(err);
}

static int get_port_url(struct tool_run *run, struct bh_err *err)
{
	const Serve__Tenancy *tenancy = run->sandbox->tenancy;
	bool is_secure = bh_skip_prefix(mcp_config->url, "https:") ||
			 bh_streq(exchange_header(run->client, "X-Forwarded-Proto"), "https");
	uint64_t port = run->args.port;
	int listens;

	if (port == SERVE_PORT_ENVD || port == SERVE_PORT_INTERPRETER)
		return bh_refuse(err, EINVAL, "port %" PRIu64 " is bulkhead's own: use another",
				 port);
	listens = knock(run, err);
	if (listens < 0)
		return listens;
	bh_buf_printf(&run->text, "url: http%s://%" PRIu64 "-%s.%s/\n", is_secure ? "s" : "", port,
		      run->sandbox->id, mcp_config->domain);
	if (tenancy->network->has_allow_public_traffic && !tenancy->network->allow_public_traffic)
		bh_buf_printf(&run->text, "Requests need the header E2B-Traffic-Access-Token: %s\n",
			      tenancy->traffic_token);
	if (!listens)
		bh_buf_printf(
			&run->text,
			"Nothing listens on that port yet. Start a server with start_command.\n");
	return 0;
}

const struct tool tool_get_port_url = {
	"get_port_url",
	"Returns the URL at which the user's browser or curl reaches an HTTP or WebSocket server that runs in a sandbox, and says if nothing listens there yet. "
	"Anyone who has the URL and can reach this MCP server's host can use it. Inside the sandbox, use localhost instead.",
	TOOL_PARAMETERS(TOOL_SANDBOX_ID,
			TOOL_PARAMETER(port, NUMBER,
				       "The port in the sandbox. Listening on 127.0.0.1 is enough.",
				       true, .least = 1, .most = UINT16_MAX)),
	.enters = true,
	.only_reads = true,
	.run = get_port_url,
};
