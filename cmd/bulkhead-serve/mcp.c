#include "mcp.h"

#include <fcntl.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/log.h"
#include "claims.h"
#include "table.h"

int mcp_make_key(char **key, struct bh_err *err)
{
	char *token = *key = keys_new_token();
	bh_auto(bh_freep) char *owner = keys_digest(token, strlen(token));

	bh_strings_add(&broker.keys.owners, &broker.keys.count, owner);
	return claims_add(owner, err);
}

int mcp_take_stdio(struct front *front, struct bh_err *err)
{
	bh_auto(bh_closep) int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

	front->mcp_input_fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	front->mcp_output_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	if (front->mcp_input_fd < 0 || front->mcp_output_fd < 0 ||
	    dup2(null_fd, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		return bh_fail(err, errno, "set stdin and stdout aside");
	return 0;
}

int mcp_record_tool(struct request *request, struct bh_err *err)
{
	static const Serve__ToolCall none = SERVE__TOOL_CALL__INIT;
	const Serve__ToolCall *tool = request->call->tool ?: &none;
	bh_auto(bh_freep) char *action =
		bh_format("mcp%s%s", tool->name ? " " : "", tool->name ?: "");
	struct bh_err refusal;

	bh_err_set(&refusal, EINVAL, false, "%s", tool->refusal ?: "");
	broker_audit((struct audit_event){ AUDIT_REQUEST, .address = request->call->peer,
					   .sandbox = tool->sandbox_id, .owner = request->owner,
					   .action = action },
		     tool->refusal ? &refusal : NULL);
	return 0;
}

int mcp_end(struct request *request, struct bh_err *err)
{
	if (!broker.config->for_mcp)
		return bh_refuse(err, EACCES, "no client can end bulkhead serve");
	kill(getpid(), SIGTERM);
	return 0;
}

static void *run_removal(void *argument)
{
	const struct served *served = argument;
	struct bh_err err;

	if (named_remove(&broker.host, served->id, &err) < 0 && err.code != ENOENT)
		bh_warn("%s", err.text);
	return NULL;
}

static bool is_any(struct served *served, void *unused)
{
	return true;
}

/* All go at once, since a client soon loses patience and kills us. */
void mcp_remove_sandboxes(void)
{
	bh_auto(served_list_free) struct served_list all = table_select(is_any, NULL);
	bh_auto(bh_freep) pthread_t *threads = bh_alloc(all.count + 1, sizeof(pthread_t));
	size_t started = 0;
	struct bh_err ignored;

	for (size_t i = 0; i < all.count; i++) {
		if (bh_thread_start(&threads[started], run_removal, all.items[i], &ignored) == 0)
			started++;
		else
			run_removal(all.items[i]);
	}
	while (started > 0)
		pthread_join(threads[--started], NULL);
}
