/*
 * The tools of MCP. Each is a table row and a function, which asks the broker and envd as E2B's API
 * does. They keep nothing between calls, so any front can take the next.
 */
#pragma once

#include <limits.h>

#include "exchange.h"
#include "json/span.h"
#include "protocol/envd.pb-c.h"

/* Clients give up after 60 s. */
#define TOOL_PATIENCE_S 50
#define TOOL_TIMEOUT_MAX_S 3600
#define TOOL_OFFSET_MAX (UINT64_C(1) << 40)

#define TOOL_ATTACHMENTS_MAX 16
#define TOOL_IMAGE_SIZE_MAX (3584 * BH_KIB) /* models take 5 MB of base64 */

/* Those of all tools. */
struct tool_args {
	char *sandbox_id, *template_id, *command, *cwd, *job_id, *code, *language;
	char *path, *content, *encoding;
	uint64_t timeout_seconds, wait_seconds, offset, depth, count, port;
	bool stop;
};

struct tool_parameter {
	const char *name;
	enum {
		TOOL_TEXT,
		TOOL_NUMBER,
		TOOL_FLAG
	} type;
	size_t place; /* in struct tool_args */
	const char *description;
	bool required;
	uint64_t least, preset;	    /* of a number */
	uint64_t most;		    /* of a number, or of a text's size if that has a limit */
	const char *const *choices; /* of a text; optional, and ends with NULL */
};

/* clang-format off */
#define TOOL_PARAMETER(member, kind, ...) \
	{ #member, TOOL_##kind, offsetof(struct tool_args, member), __VA_ARGS__ }
/* clang-format on */
#define TOOL_SANDBOX_ID \
	TOOL_PARAMETER(sandbox_id, TEXT, "The id that create_sandbox gave.", true, .most = NAME_MAX)
#define TOOL_TIMEOUT                                                                            \
	TOOL_PARAMETER(timeout_seconds, NUMBER,                                                 \
		       "How long it may run. Many clients give up on a call after 60 seconds.", \
		       .least = 1, .most = TOOL_TIMEOUT_MAX_S, .preset = TOOL_PATIENCE_S)
#define TOOL_PARAMETERS(...) ((const struct tool_parameter[]){ __VA_ARGS__, { 0 } })

struct tool_run {
	struct exchange *client; /* the call is cancelled when its client_fd hangs up */
	const char *key;
	struct tool_args args;

	/* These two are set if the tool enters. */
	Serve__Sandbox *sandbox;
	struct exchange guest;

	/* The result. */
	struct bh_buf text;
	struct tool_attachment {
		const char *image_type; /* NULL for text */
		struct bh_buf data;
	} attachments[TOOL_ATTACHMENTS_MAX];
	size_t attachment_count;
	bool failed;
};

struct tool {
	const char *name, *description;
	const struct tool_parameter *parameters; /* ends with { 0 } */
	bool enters; /* it first wakes its sandbox, and renews its time */
	bool only_reads;

	/* The text of a failure follows what it has put in the result. */
	int (*run)(struct tool_run *run, struct bh_err *err);
};

extern const struct tool tool_create_sandbox, tool_list_sandboxes, tool_kill_sandbox,
	tool_fork_sandbox, tool_get_port_url, tool_run_command, tool_start_command,
	tool_poll_command, tool_run_code, tool_read_file, tool_write_file, tool_list_files;

/* Writes the member "tools". */
void tool_list(struct json_writer *json);

/* Writes the members of a call's result. Only an unknown name fails, with nothing written. */
int tool_call(struct exchange *client, const char *key, const char *name,
	      struct json_span arguments, struct json_writer *json, struct bh_err *err);

/* Writes a call, or its refusal, to the audit log. */
int tool_record(const struct exchange *client, const char *key, Serve__ToolCall tool,
		struct bh_err *err);

/* The rest is for the tools. */

/* Calls the broker with the run's key and sandbox. The body gets the timeout that tools give. */
int tool_ask_broker(const struct tool_run *run, const char *method, Serve__Body body, void *reply,
		    struct bh_err *err);

/* Fails if the call is cancelled or the time is up, which a guest that floods us would hide. */
int tool_check(const struct tool_run *run, int64_t deadline_ms, struct bh_err *err);

/* Each adds to the result, after its text. The second is false for no image, or too much. */
void tool_attach_text(struct tool_run *run, const char *text);
bool tool_attach_image(struct tool_run *run, const struct bh_buf *data);

/* Returns the media type of the image that bytes start with, or NULL. */
const char *tool_image_type(const struct bh_buf *data);

/* Appends at most so many bytes of a file. *left is how many follow, or SIZE_UNKNOWN. */
int tool_download(struct tool_run *run, const char *path, uint64_t offset, size_t most,
		  struct bh_buf *out, uint64_t *left, struct bh_err *err);

/* Gives the reply that has its entry. */
int tool_upload(struct tool_run *run, const char *path, const struct bh_buf *data,
		Envd__Reply **out, struct bh_err *err);
