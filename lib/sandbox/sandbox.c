#include "base/alloc.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

struct sandbox *sandbox_new(const struct sandbox_config *config)
{
	struct sandbox *sandbox = bh_new(struct sandbox);

	sandbox->config = *config;
	sandbox->network_fd = -1;
	pthread_mutex_init(&sandbox->stop_lock, NULL);
	pthread_mutex_init(&sandbox->lock, NULL);
	pthread_cond_init(&sandbox->changed, NULL);
	return sandbox;
}

void sandbox_stop(struct sandbox *sandbox, int grace_ms)
{
	process_await_all(sandbox, NULL, grace_ms);
	write_back_kill_all(sandbox);
	guest_stop(sandbox);
	audit_end(enforcer_audit(sandbox->enforcer));
}

void sandbox_free(struct sandbox *sandbox)
{
	if (!sandbox)
		return;
	guest_stop(sandbox);
	process_dismiss(sandbox, NULL);
	network_free(sandbox->network);
	clock_sync_free(sandbox->clock);
	agent_client_free(sandbox->agent);
	vm_free(sandbox->vm);
	enforcer_free(sandbox->enforcer);
	resources_free(sandbox->resources);
	container_release(sandbox->first);
	bh_closep(&sandbox->network_fd);
	free(sandbox);
}
