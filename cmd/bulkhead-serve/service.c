/* The service of protocol/serve.proto. */
#include "builds.h"
#include "peers.h"
#include "traffic.h"
#include "uploads.h"

struct broker broker;

void broker_audit(struct audit_event event, const struct bh_err *failure)
{
	if (failure) {
		event.kind = AUDIT_REQUEST_REFUSED;
		event.reason = failure->text;
	}
	audit_record(broker.audit, &event);
}

/* A request that only reads is logged if its key is wrong. */
static int dispatch(struct ttrpc_call *call, const Serve__Call *asked, request_handler *handle,
		    const char *action, struct bh_err *err)
{
	static const Serve__Query no_query = SERVE__QUERY__INIT;
	static const Serve__Body no_body = SERVE__BODY__INIT;
	struct request request = { asked, asked->body ?: &no_body, asked->query ?: &no_query,
				   keys_find(&broker.keys, asked->key) };
	int result = !request.owner ? bh_refuse(err, EKEYREJECTED, "X-API-Key is missing or wrong")
		     : handle	    ? handle(&request, err)
				    : 0;

	if (asked->build && (action || !request.owner))
		builds_audit(&request, action, asked->id, result < 0 ? err : NULL);
	else if (action || !request.owner)
		broker_audit((struct audit_event){ AUDIT_REQUEST, .address = asked->peer,
						   .path = request.body->template_id
								   ?: asked->id ? request.created
										: NULL,
						   .sandbox = asked->id ?: request.created,
						   .owner = request.owner, .action = action },
			     result < 0 ? err : NULL);
	if (result == 0)
		result = ttrpc_reply(call, request.reply);
	bh_message_free(request.reply);
	free(request.created);
	return result;
}

/* The method, its handler, and its name in the audit log. */
#define KEYED_METHODS(X)                                                \
	X(RequestBuild, builds_request, "request_build")                \
	X(StartBuild, builds_start, "start_build")                      \
	X(OpenBuilder, builder_open, NULL)                              \
	X(LogBuild, builds_log, NULL)                                   \
	X(FinishBuild, builder_finish, NULL)                            \
	X(GetBuild, builds_get, NULL)                                   \
	X(LinkUpload, uploads_link, NULL)                               \
	X(ReadUpload, uploads_read, NULL)                               \
	X(AssignTags, tags_assign, "assign_tags")                       \
	X(RemoveTags, tags_remove, "remove_tags")                       \
	X(ListTags, tags_list, NULL)                                    \
	X(CheckKey, NULL, NULL)                                         \
	X(Create, create_sandbox, "create")                             \
	X(Connect, life_connect, "connect")                             \
	X(Get, listing_get, NULL)                                       \
	X(List, listing_sandboxes, NULL)                                \
	X(Kill, life_kill, "kill")                                      \
	X(SetTimeout, life_set_timeout, "timeout")                      \
	X(Pause, life_pause, "pause")                                   \
	X(Measure, metrics_measure, NULL)                               \
	X(SetNetwork, rules_replace, "network")                         \
	X(Fork, create_forks, "fork")                                   \
	X(Snapshot, snapshots_take, "snapshot")                         \
	X(ListSnapshots, snapshots_list, NULL)                          \
	X(RemoveSnapshot, snapshots_remove, "remove_snapshot")          \
	X(FindTemplate, snapshots_find_template, NULL)                  \
	X(FindBuilds, builds_find_any, NULL)                            \
	X(RemoveReplaced, snapshots_remove_replaced, "remove_replaced") \
	X(FindRepeated, peers_find_repeated, NULL)                      \
	X(RecordTool, mcp_record_tool, NULL)                            \
	X(AwaitTemplate, preparer_await, NULL)                          \
	X(End, mcp_end, NULL)                                           \
	X(Count, listing_count, NULL)

#define DEFINE_METHOD(method, handler, action)                                                     \
	static int handle_##method(struct ttrpc_call *call, const void *asked, struct bh_err *err) \
	{                                                                                          \
		return dispatch(call, asked, handler, action, err);                                \
	}
KEYED_METHODS(DEFINE_METHOD)

#define LIST_METHOD(method, handler, action) { #method, handle_##method },
static const struct ttrpc_method methods[] = {
	{ "WriteUpload", uploads_write }, { "Check", traffic_check },
	{ "Open", traffic_open },	  { "FindSigner", traffic_find_signer },
	{ "ListReplicas", peers_list },	  { "DialPeer", peers_dial },
	KEYED_METHODS(LIST_METHOD){ 0 },
};

const struct ttrpc_service broker_service = {
	.descriptor = &serve__broker__descriptor,
	.threaded = true,
	.methods = methods,
};
