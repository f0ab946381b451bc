/*
 * bulkhead-serve, the broker: it holds the keys and the data folder, and makes named sandboxes for
 * its front. It trusts nothing that the front says, and reads nothing from the network or from a
 * guest's streams. The records are the truth; its table is an index of them.
 */
#pragma once

#include "base/log.h"
#include "base/message.h"
#include "enforce/audit.h"
#include "keys.h"
#include "named/named.h"
#include "protocol/serve.pb-c.h"
#include "settings/settings.h"
#include "ttrpc/ttrpc.h"

#define BROKER_FOLDER "serve" /* its own, in the data folder */

/* Constant once it serves, but that shield.h may put another policy in the config. */
struct broker {
	Serve__Config *config;
	struct settings *settings;
	struct named_host host;
	struct policy *policy; /* every layer of the operator's, with its secrets */
	struct keys keys;
	struct audit *audit;
};
extern struct broker broker;

extern const struct ttrpc_service broker_service;

/* A call whose key is known. Each has a thread of its own. */
struct request {
	const Serve__Call *call;
	const Serve__Body *body;   /* never NULL */
	const Serve__Query *query; /* never NULL */
	const char *owner;
	void *reply;   /* optional; freed once it is sent */
	char *created; /* the id of what it made, for the audit log */
};

typedef int request_handler(struct request *request, struct bh_err *err);

request_handler create_sandbox, create_forks;
request_handler life_connect, life_kill, life_set_timeout, life_pause;
request_handler listing_get, listing_sandboxes, listing_count;
request_handler snapshots_take, snapshots_list, snapshots_remove, snapshots_find_template;
request_handler snapshots_remove_replaced, builds_find_any;
request_handler builds_request, builds_start, builds_log, builds_get, builder_open, builder_finish;
request_handler uploads_link, uploads_read, tags_assign, tags_remove, tags_list;
request_handler mcp_record_tool, mcp_end, preparer_await;
request_handler rules_replace, metrics_measure;

/*
 * Turns a failure of the host's into an error that a tenant may see, and logs the rest for the
 * operator. An errno from deep inside must not pass for one of ours, which choose HTTP statuses.
 */
static inline int broker_fault(struct bh_err *err)
{
	bh_warn("%s", err->text);
	if (err->kind == BH_ERR_EXHAUSTED)
		return bh_refuse(err, EAGAIN, "the host is full: try again later");
	if (err->kind == BH_ERR_GUEST_FAILED || err->kind == BH_ERR_TIMEOUT)
		return bh_refuse(err, EIO, "the sandbox has failed: the server's log says how");
	return bh_refuse(err, EIO, "the server has failed: its log says why");
}

/* Writes a request to the audit log. With failure, it was refused. */
void broker_audit(struct audit_event event, const struct bh_err *failure);
