#include "traffic.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "envd.h"
#include "life.h"
#include "oci/edit.h"
#include "protocol/serve_launch.h"
#include "supervisor/client.h"

#define WAKE_TIMEOUT_MIN_S 300

/* The SDKs look for these words. */
static int refuse_absent(struct bh_err *err)
{
	return bh_refuse(err, ESRCH, "The sandbox was not found");
}

static int check_signature(const char *token, const Serve__Signature *signature, struct bh_err *err)
{
	if (!keys_signature_matches(token, signature))
		return bh_refuse(err, EKEYREJECTED, "invalid signature");
	if (signature->has_expiry_s && signature->expiry_s < time(NULL))
		return bh_refuse(err, EKEYREJECTED, "signature is already expired");
	return 0;
}

int traffic_authorize(const Serve__Tenancy *tenancy, const Serve__Access *access,
		      struct bh_err *err)
{
	bool has_envd_token = keys_token_matches(tenancy->envd_token, access->envd_token);
	bool has_traffic_token = keys_token_matches(tenancy->traffic_token, access->traffic_token);
	const Serve__Network *network = tenancy->network;

	if (access->port == SERVE_PORT_ENVD && access->signature && !has_envd_token)
		return check_signature(tenancy->envd_token, access->signature, err);
	if (access->port == SERVE_PORT_ENVD)
		return has_envd_token
			       ? 0
			       : bh_refuse(err, EKEYREJECTED, "X-Access-Token is missing or wrong");
	if (access->port == SERVE_PORT_INTERPRETER
		    ? has_envd_token
		    : !network->has_allow_public_traffic || network->allow_public_traffic)
		return 0;
	return has_traffic_token
		       ? 0
		       : bh_refuse(err, EACCES, "E2B-Traffic-Access-Token is missing or wrong");
}

static bool is_signer(struct served *served, void *signature)
{
	return keys_signature_matches(served->tenancy->envd_token, signature);
}

static int find(const Serve__Access *access, struct served **out, struct bh_err *err)
{
	bh_auto(served_list_free) struct served_list signers = { 0 };

	if (access->id || !access->signature)
		return table_find(NULL, access->id, out, err) < 0 ? refuse_absent(err) : 0;
	signers = table_select(is_signer, access->signature);
	if (signers.count == 0)
		return bh_refuse(err, EKEYREJECTED, "invalid signature");
	*out = bh_take(&signers.items[0]);
	return 0;
}

int traffic_find_signer(struct ttrpc_call *call, const void *access, struct bh_err *err)
{
	bh_auto(served_releasep) struct served *served = NULL;

	return find(access, &served, err) < 0 ? bh_refuse(err, ENOENT, "invalid signature") : 0;
}

/* A sandbox whose key has been withdrawn is closed to its tokens too. */
static int admit(const Serve__Access *access, const Serve__Sandbox *sandbox, struct bh_err *err)
{
	if (!sandbox || !keys_has_owner(&broker.keys, sandbox->tenancy->owner) ||
	    (!sandbox->running && (access->health || !sandbox->tenancy->auto_resume)))
		return refuse_absent(err);
	return access->health ? 0 : traffic_authorize(sandbox->tenancy, access, err);
}

static void audit(const Serve__Access *access, const Serve__Sandbox *sandbox,
		  const struct bh_err *failure)
{
	Oci__Process program = OCI__PROCESS__INIT;

	program.args = access->args;
	program.n_args = access->n_args;
	broker_audit((struct audit_event){ access->port == SERVE_PORT_ENVD ? AUDIT_REQUEST
									   : AUDIT_TRAFFIC,
					   .program = access->n_args > 0 ? &program : NULL,
					   .user = access->user
							   ?: access->n_args > 0 ? ""
										 : NULL,
					   .address = access->peer, .path = access->path,
					   .port = (uint16_t)access->port,
					   .sandbox = sandbox ? sandbox->id : access->id,
					   .owner = sandbox ? sandbox->tenancy->owner : NULL,
					   .action = access->action },
		     failure);
}

/* Clients ask for health when a kill or a pause, which may not be over, has broken a stream. */
static int find_admitted(const Serve__Access *access, struct served **served,
			 Serve__Sandbox **sandbox, struct bh_err *err)
{
	if (find(access, served, err) == 0) {
		if (access->health && life_is_expiring(*served))
			return refuse_absent(err);
		if (access->health)
			served_await_change(*served);
		*sandbox = served_describe(*served);
		if (admit(access, *sandbox, err) == 0)
			return 0;
	}
	if (!access->health)
		audit(access, *sandbox, err);
	return bh_err_result(err);
}

static bool speaks_tls(const Serve__Network *network, uint32_t port)
{
	for (size_t i = 0; i < network->n_https_ports; i++)
		if (network->https_ports[i] == port)
			return true;
	return false;
}

int traffic_check(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Serve__Access *access = message;
	bh_auto(bh_message_freep) Serve__Sandbox *sandbox = NULL;
	bh_auto(served_releasep) struct served *served = NULL;
	Serve__Opened reply = SERVE__OPENED__INIT;

	if (find_admitted(access, &served, &sandbox, err) < 0)
		return bh_err_result(err);
	reply.id = served->id;
	reply.mask_request_host = sandbox->tenancy->network->mask_request_host;
	reply.has_speaks_tls = reply.speaks_tls =
		speaks_tls(sandbox->tenancy->network, access->port);
	return ttrpc_reply(call, &reply);
}

/* Waits for a change that is under way, and wakes a sandbox that asks for that. */
static int await_running(struct served *served, struct store_entry **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *locked = NULL;
	uint32_t least_s = bh_min(WAKE_TIMEOUT_MIN_S, broker.config->timeout_max_s);
	bh_guard(&served->operation);

	if (served->gone || served_open(served, STORE_UNLOCKED, out, err) < 0)
		return served->gone ? refuse_absent(err) : bh_err_result(err);
	if (served->running)
		return 0;
	if (!served->tenancy->auto_resume)
		return refuse_absent(err);
	if (served_open(served, STORE_EXCLUSIVE, &locked, err) < 0 ||
	    life_wake(served, locked, bh_max(served->tenancy->timeout_s, least_s), err) < 0)
		return bh_err_result(err);
	broker_audit((struct audit_event){ AUDIT_REQUEST, .sandbox = served->id,
					   .owner = served->tenancy->owner, .action = "wake" },
		     NULL);
	return 0;
}

static int start_envd(struct served *served, int dir_fd, struct bh_err *err)
{
	bh_guard(&served->guest_lock);

	return envd_start(dir_fd, err);
}

static void set_variable(Store__Defaults *defaults, const char *name, const char *value)
{
	bh_auto(bh_freep) char *entry = bh_format("%s=%s", name, value);

	oci_put_variable(&defaults->env, &defaults->n_env, entry);
}

int traffic_open(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Sandbox *sandbox = NULL;
	bh_auto(served_releasep) struct served *served = NULL;
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;
	Serve__Access access = *(const Serve__Access *)message;
	Serve__Opened reply = SERVE__OPENED__INIT;
	bh_auto(bh_closep) int dir_fd = -1;

	access.health = false;
	if (find_admitted(&access, &served, &sandbox, err) < 0 ||
	    await_running(served, &entry, err) < 0)
		return bh_err_result(err);
	if (!access.start_envd)
		audit(&access, sandbox, NULL);
	dir_fd = store_open_run_folder(entry);
	if ((access.start_envd && start_envd(served, dir_fd, err) < 0) ||
	    supervisor_call_sandbox(dir_fd, "DialEnvd", NULL, ttrpc_fds(call), NULL, err) < 0)
		return err->reason == BH_REASON_NONE || err->reason == BH_REASON_LAUNCH_FAILED
			       ? broker_fault(err)
			       : refuse_absent(err);
	reply.id = served->id;
	reply.defaults = entry->record->defaults;
	set_variable(reply.defaults, "E2B_SANDBOX", "true");
	set_variable(reply.defaults, "E2B_SANDBOX_ID", served->id);
	set_variable(reply.defaults, "E2B_TEMPLATE_ID", sandbox->tenancy->template_id);
	return ttrpc_reply(call, &reply);
}
