/* E2B's process and filesystem services, in the Connect protocol with JSON. */
#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "guest.h"
#include "rpc.pb-c.h"
#include "shapes.h"
#include "text.h"

#define FRAME_HEADER_SIZE 5
#define FRAME_LAST 2
#define STREAM_TYPE "application/connect+json"
#define KEEPALIVE_S 50
#define AUDITED_ARGS_MAX 66 /* more than the log keeps */

enum form {
	UNARY,
	LIST,	  /* unary, but sent as it comes, since it has no limit */
	EVENTS,	  /* a stream of answers */
	REQUESTS, /* a stream of requests */
};

static const struct method {
	const char *path;
	Envd__Request__Kind kind;
	enum form form;
	const char *list_key;
} methods[] = {
	{ "/process.Process/Start", ENVD__REQUEST__KIND__START, EVENTS },
	{ "/process.Process/Connect", ENVD__REQUEST__KIND__ATTACH, EVENTS },
	{ "/process.Process/List", ENVD__REQUEST__KIND__LIST, LIST, "processes" },
	{ "/process.Process/SendInput", ENVD__REQUEST__KIND__INPUT },
	{ "/process.Process/StreamInput", ENVD__REQUEST__KIND__INPUT, REQUESTS },
	{ "/process.Process/CloseStdin", ENVD__REQUEST__KIND__CLOSE_INPUT },
	{ "/process.Process/Update", ENVD__REQUEST__KIND__RESIZE },
	{ "/process.Process/SendSignal", ENVD__REQUEST__KIND__SIGNAL },
	{ "/filesystem.Filesystem/Stat", ENVD__REQUEST__KIND__STAT },
	{ "/filesystem.Filesystem/ListDir", ENVD__REQUEST__KIND__LIST_FOLDER, LIST, "entries" },
	{ "/filesystem.Filesystem/MakeDir", ENVD__REQUEST__KIND__MAKE_FOLDER },
	{ "/filesystem.Filesystem/Move", ENVD__REQUEST__KIND__MOVE },
	{ "/filesystem.Filesystem/Remove", ENVD__REQUEST__KIND__REMOVE },
	{ "/filesystem.Filesystem/WatchDir", ENVD__REQUEST__KIND__WATCH, EVENTS },
	{ "/filesystem.Filesystem/CreateWatcher", ENVD__REQUEST__KIND__ADD_WATCHER },
	{ "/filesystem.Filesystem/GetWatcherEvents", ENVD__REQUEST__KIND__POLL_WATCHER, LIST,
	  "events" },
	{ "/filesystem.Filesystem/RemoveWatcher", ENVD__REQUEST__KIND__REMOVE_WATCHER },
};

struct rpc {
	const struct method *method;
	char *user;
	uint64_t timeout_ms, keepalive_s;
	int64_t deadline_ms;
	Rpc__Request *request; /* of a stream of answers */
	size_t listed;
};

static bool is_framed(const struct rpc *rpc)
{
	return rpc->method && (rpc->method->form == EVENTS || rpc->method->form == REQUESTS);
}

static void add_frame(struct answer *answer, uint8_t flags, const char *text)
{
	bh_buf_append(&answer->body, &flags, 1);
	bh_buf_append(&answer->body, &(uint32_t){ htobe32(strlen(text)) }, sizeof(uint32_t));
	bh_buf_append(&answer->body, text, strlen(text));
}

/* Closes the writer's outermost object, and frees it. */
static void add_json_frame(struct answer *answer, uint8_t flags, struct json_writer *json)
{
	bh_auto(bh_freep) char *text = NULL;

	json_close_object(json);
	text = json_writer_finish(json);
	add_frame(answer, flags, text);
}

static void put_error(struct json_writer *json, const struct bh_err *err)
{
	json_put_string(json, "code", answer_connect_code_of(err->code));
	json_put_string(json, "message", err->text);
}

/* failure may be NULL. */
static void end_stream(struct answer *answer, const struct bh_err *failure)
{
	struct json_writer *json = json_begin();

	if (failure) {
		json_open_object(json, "error");
		put_error(json, failure);
		json_close_object(json);
	}
	add_json_frame(answer, FRAME_LAST, json);
	answer->streams = false;
}

/* A sandbox that is not there is reported as E2B's proxy does, which knows nothing of Connect. */
static void rpc_fail(struct exchange *exchange, const struct bh_err *err)
{
	struct json_writer *json;

	if (err->code == ESRCH || err->code == EMEDIUMTYPE || err->code == EOPNOTSUPP)
		return answer_error(exchange, err);
	if (is_framed(exchange->state)) {
		answer_start(&exchange->answer, 200, STREAM_TYPE);
		return end_stream(&exchange->answer, err);
	}
	json = json_begin();
	put_error(json, err);
	json_close_object(json);
	answer_json(&exchange->answer, answer_status_of(err->code), json);
}

static int read_user(const struct exchange *exchange, char **out, struct bh_err *err)
{
	const char *coded =
		bh_skip_prefix(exchange_header(exchange, "Authorization") ?: "", "Basic ");
	bh_auto(bh_buf_free) struct bh_buf plain = { 0 };
	size_t length;

	if (coded && !text_from_base64(coded, &plain))
		return bh_refuse(err, EKEYREJECTED, "Authorization is not in base64");
	length = strcspn(bh_buf_text(&plain), ":");
	*out = length ? bh_format("%.*s", (int)length, bh_buf_text(&plain)) : NULL;
	return 0;
}

static int read_times(const struct exchange *exchange, struct rpc *rpc, struct bh_err *err)
{
	const char *timeout = exchange_header(exchange, "Connect-Timeout-Ms") ?: "0";
	const char *keepalive = exchange_header(exchange, "Keepalive-Ping-Interval") ?: "";

	if (!text_to_number(timeout, UINT32_MAX * UINT64_C(1000), &rpc->timeout_ms))
		return bh_refuse(err, EINVAL, "Connect-Timeout-Ms is not a number of milliseconds");
	if (!text_to_number(keepalive, UINT16_MAX, &rpc->keepalive_s) || rpc->keepalive_s == 0)
		rpc->keepalive_s = KEEPALIVE_S;
	rpc->deadline_ms = rpc->timeout_ms ? bh_deadline_ms((int64_t)rpc->timeout_ms) : INT64_MAX;
	return 0;
}

static int rpc_begin(struct exchange *exchange, struct bh_err *err)
{
	struct rpc *rpc = exchange->state;
	const char *type;

	for (size_t i = 0; i < bh_countof(methods); i++)
		if (bh_streq(methods[i].path, exchange->path))
			rpc->method = &methods[i];
	exchange->access.action = rpc->method ? strrchr(rpc->method->path, '/') + 1 : NULL;
	if (guest_check(exchange, NULL, err) < 0)
		return bh_err_result(err);
	if (!rpc->method)
		return bh_refuse(err, ENOSYS, "bulkhead does not support envd's %.200s",
				 exchange->path);
	if (!bh_streq(exchange->method, "POST"))
		return bh_refuse(err, EOPNOTSUPP, "%s takes POST", rpc->method->path);
	type = is_framed(rpc) ? STREAM_TYPE : "application/json";
	if (!exchange_has_type(exchange, type))
		return bh_refuse(err, EMEDIUMTYPE, "%s takes %s", rpc->method->path, type);
	return read_user(exchange, &rpc->user, err) ?: read_times(exchange, rpc, err);
}

/* An envd request, with the parts that it points to. The strings are the client's request's. */
struct translation {
	Envd__Request request;
	Envd__Command command;
	Envd__Size size;
	char *audited[AUDITED_ARGS_MAX];
};

static void translate_process(const Rpc__Request *from, struct translation *to)
{
	static const Rpc__Process none = RPC__PROCESS__INIT;
	const Rpc__Process *process = from->process ?: &none;
	Envd__Request *request = &to->request;
	bool starts = request->kind == ENVD__REQUEST__KIND__START;

	to->command = (Envd__Command){ PROTOBUF_C_MESSAGE_INIT(&envd__command__descriptor),
				       .cmd = process->cmd,
				       .n_args = process->n_args,
				       .args = process->args,
				       .n_envs = process->n_envs,
				       .envs = process->envs,
				       .cwd = process->cwd };
	request->command = starts ? &to->command : NULL;
	request->has_pid = process->has_pid;
	request->pid = process->pid;
	request->tag = starts ? from->tag : process->tag;
	request->has_with_input = request->with_input = !from->has_std_in || from->std_in;
	request->has_signal = from->has_signal;
	request->signal = from->signal;
	envd__size__init(&to->size);
	request->terminal = from->pty ? &to->size : NULL;
	if (from->pty && from->pty->size) {
		to->size.has_cols = to->size.has_rows = true;
		to->size.cols = from->pty->size->cols;
		to->size.rows = from->pty->size->rows;
	}
}

static void translate_files(const Rpc__Request *from, Envd__Request *request)
{
	request->path = from->source ?: from->path;
	request->destination = from->destination;
	request->has_depth = from->has_depth;
	request->depth = from->depth;
	request->has_recursive = request->recursive = from->recursive;
	request->has_with_entries = request->with_entries = from->include_entry;
	request->watcher = from->watcher_id;
}

static size_t list_audited(struct translation *translation)
{
	const Envd__Command *command = translation->request.command;
	size_t count = 0;

	if (translation->request.destination)
		translation->audited[count++] = translation->request.destination;
	if (command && command->cmd)
		translation->audited[count++] = command->cmd;
	for (size_t i = 0; command && i < command->n_args && count < AUDITED_ARGS_MAX; i++)
		translation->audited[count++] = command->args[i];
	return count;
}

static int ask(struct exchange *exchange, const Rpc__Request *from, Envd__Reply **opening,
	       struct bh_err *err)
{
	struct translation translation = { ENVD__REQUEST__INIT };
	Envd__Request *request = &translation.request;
	const struct rpc *rpc = exchange->state;
	int result;

	request->kind = rpc->method->kind;
	if (request->kind == ENVD__REQUEST__KIND__SIGNAL && !from->signal)
		return bh_refuse(err, EINVAL, "signal is SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	request->user = rpc->user;
	request->has_timeout_ms = true;
	request->timeout_ms = rpc->timeout_ms;
	translate_process(from, &translation);
	translate_files(from, request);
	exchange->access.args = translation.audited;
	exchange->access.n_args = list_audited(&translation);
	result = guest_ask(exchange, request, opening, err);
	exchange->access.args = NULL;
	exchange->access.n_args = 0;
	return result;
}

static int send_input(const struct exchange *exchange, const Rpc__Input *input, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };

	if (!input || (!input->std_in && !input->pty))
		return bh_refuse(err, EINVAL, "input needs stdin or pty");
	if (!text_from_base64(input->pty ?: input->std_in, &data))
		return bh_refuse(err, EINVAL, "the input is not in base64");
	return guest_send(exchange, data.data, data.size, input->pty != NULL, err);
}

static int refuse_late(struct bh_err *err)
{
	return bh_refuse(err, ETIMEDOUT, "the request's timeout has passed");
}

static int take_message(struct exchange *exchange, const void *text, size_t size,
			struct bh_err *err)
{
	bh_auto(bh_message_freep) Rpc__Request *message = NULL;
	struct rpc *rpc = exchange->state;

	if (exchange_decode(text, size, &rpc__request__descriptor, &message, err) < 0)
		return bh_err_result(err);
	if (rpc->method->form == EVENTS) {
		if (rpc->request)
			return bh_refuse(err, EINVAL, "this method takes one message");
		rpc->request = bh_take(&message);
		return 0;
	}
	if (bh_now_ms() >= rpc->deadline_ms)
		return refuse_late(err);
	if (message->start && exchange->guest_fd >= 0)
		return bh_refuse(err, EINVAL, "a stream of input has one start");
	if (message->start)
		return ask(exchange, message->start, NULL, err);
	if (message->data && exchange->guest_fd < 0)
		return bh_refuse(err, EINVAL, "a stream of input begins with start");
	return message->data ? send_input(exchange, message->data->input, err) : 0;
}

static int take_frames(struct exchange *exchange, struct bh_err *err)
{
	struct bh_reader reader = { exchange->body.data, exchange->body.size };
	size_t left = reader.left;

	for (; reader.left >= FRAME_HEADER_SIZE; left = reader.left) {
		uint8_t flags = bh_read_u8(&reader);
		uint32_t size = bh_read_be32(&reader);
		const void *text = bh_read_view(&reader, size);

		if (flags != 0)
			return bh_refuse(err, EINVAL,
					 "a request's frames have no flags: do not compress");
		if (size > JSON_MAX_SIZE)
			return bh_refuse(err, EFBIG, "a message may have at most 16 MiB");
		if (!text)
			break;
		if (take_message(exchange, text, size, err) < 0)
			return bh_err_result(err);
	}
	bh_buf_consume(&exchange->body, exchange->body.size - left);
	return 0;
}

static int rpc_feed(struct exchange *exchange, const void *data, size_t size, struct bh_err *err)
{
	if (exchange_keep(exchange, &exchange->body, data, size, err) < 0)
		return bh_err_result(err);
	return is_framed(exchange->state) ? take_frames(exchange, err) : 0;
}

static int finish_unary(struct exchange *exchange, struct bh_err *err)
{
	const struct method *method = ((struct rpc *)exchange->state)->method;
	bh_auto(bh_message_freep) Rpc__Request *request = NULL;
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL, *last = NULL;
	struct json_writer *json;

	if (exchange_decode(exchange->body.data, exchange->body.size, &rpc__request__descriptor,
			    &request, err) < 0 ||
	    ask(exchange, request, &reply, err) < 0)
		return bh_err_result(err);
	if (method->kind == ENVD__REQUEST__KIND__INPUT &&
	    (send_input(exchange, request->input, err) < 0 ||
	     guest_finish(exchange, &last, err) < 0))
		return bh_err_result(err);
	if (method->form == LIST) {
		answer_stream(&exchange->answer, 200, "application/json", SIZE_UNKNOWN);
		bh_buf_printf(&exchange->answer.body, "{\"%s\":[", method->list_key);
		return 0;
	}
	json = json_begin();
	if (reply->entry)
		shape_entry(json, "entry", reply->entry);
	if (reply->watcher)
		json_put_string(json, "watcherId", reply->watcher);
	json_close_object(json);
	answer_json(&exchange->answer, 200, json);
	return 0;
}

static bool is_watch(const struct rpc *rpc)
{
	return rpc->method->kind == ENVD__REQUEST__KIND__WATCH;
}

static int finish_framed(struct exchange *exchange, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;
	struct answer *answer = &exchange->answer;
	struct rpc *rpc = exchange->state;
	bh_auto(bh_freep) char *start = NULL;

	if (exchange->body.size > 0 || (!rpc->request && exchange->guest_fd < 0))
		return bh_refuse(err, EINVAL, "the request ends before its message does");
	if ((rpc->request ? ask(exchange, rpc->request, &reply, err)
			  : guest_finish(exchange, &reply, err)) < 0)
		return bh_err_result(err);
	bh_message_free(bh_take(&rpc->request));
	answer_stream(answer, 200, STREAM_TYPE, SIZE_UNKNOWN);
	start = bh_format("{\"event\":{\"start\":{\"pid\":%u}}}", reply->pid);
	add_frame(answer, 0,
		  rpc->method->form == REQUESTS ? "{}"
		  : is_watch(rpc)		? "{\"start\":{}}"
						: start);
	if (rpc->method->form == REQUESTS)
		end_stream(answer, NULL);
	return 0;
}

static int rpc_finish(struct exchange *exchange, struct bh_err *err)
{
	return (is_framed(exchange->state) ? finish_framed : finish_unary)(exchange, err);
}

static int produce_item(struct exchange *exchange, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;
	struct answer *answer = &exchange->answer;
	struct rpc *rpc = exchange->state;
	struct json_writer *json;

	if (guest_receive(exchange, &reply, err) < 0)
		return bh_err_result(err);
	if (reply->done) {
		bh_buf_printf(&answer->body, "]}");
		answer->streams = false;
		return 0;
	}
	if (!reply->entry && !reply->event && !reply->command)
		return guest_refuse_garbage(err);
	json = json_writer_new(0);
	if (reply->entry)
		shape_entry(json, NULL, reply->entry);
	else if (reply->event)
		shape_event(json, NULL, reply->event);
	else
		shape_process(json, NULL, reply);
	bh_buf_printf(&answer->body, "%s", rpc->listed++ > 0 ? "," : "");
	answer_add_json(answer, json);
	return 0;
}

static void add_output(struct answer *answer, const Envd__Output *output)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };

	bh_buf_printf(&text, "{\"event\":{\"data\":{\"%s\":\"",
		      output->stream == ENVD__OUTPUT__STREAM__TERMINAL ? "pty"
		      : output->stream == ENVD__OUTPUT__STREAM__STDERR ? "stderr"
								       : "stdout");
	text_add_base64(&text, output->data.data, output->data.len);
	bh_buf_printf(&text, "\"}}}");
	add_frame(answer, 0, bh_buf_text(&text));
}

static int add_event(struct answer *answer, const Envd__Reply *reply, struct bh_err *err)
{
	struct json_writer *json;

	if (reply->output && reply->output->data.len > 0) {
		add_output(answer, reply->output);
		return 0;
	}
	if (!reply->event && !reply->exit)
		return guest_refuse_garbage(err);
	if (reply->exit && reply->exit->timed_out)
		return refuse_late(err);
	json = json_begin();
	if (reply->event) {
		shape_event(json, "filesystem", reply->event);
	} else {
		json_open_object(json, "event");
		shape_exit(json, "end", reply->exit);
		json_close_object(json);
	}
	add_json_frame(answer, 0, json);
	if (reply->exit)
		end_stream(answer, NULL);
	return 0;
}

static int produce_event(struct exchange *exchange, struct bh_err *err)
{
	const struct rpc *rpc = exchange->state;
	int64_t quiet_ms = bh_deadline_ms((int64_t)rpc->keepalive_s * 1000);
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;
	int result = guest_await(exchange, bh_min(quiet_ms, rpc->deadline_ms), err);

	if (bh_now_ms() >= rpc->deadline_ms)
		return refuse_late(err);
	if (result == -ETIMEDOUT) {
		add_frame(&exchange->answer, 0,
			  is_watch(rpc) ? "{\"keepalive\":{}}" : "{\"event\":{\"keepalive\":{}}}");
		return 0;
	}
	if (result < 0 || guest_receive(exchange, &reply, err) < 0)
		return bh_err_result(err);
	return add_event(&exchange->answer, reply, err);
}

/*
 * A list has no place for an error, so one cuts it off. So does the loss of the guest, for only
 * then do the SDKs look whether the sandbox has ended, and say so.
 */
static int rpc_produce(struct exchange *exchange, struct bh_err *err)
{
	int result = (is_framed(exchange->state) ? produce_event : produce_item)(exchange, err);

	if (result == 0 || result == -EPIPE || !is_framed(exchange->state))
		return result;
	end_stream(&exchange->answer, err);
	return 0;
}

static void rpc_release(struct exchange *exchange)
{
	struct rpc *rpc = exchange->state;

	bh_message_free(rpc->request);
	free(rpc->user);
}

const struct handler rpc_handler = {
	.state_size = sizeof(struct rpc),
	.body_max = JSON_MAX_SIZE + BH_MIB,
	.cross_origin = true,
	.begin = rpc_begin,
	.feed = rpc_feed,
	.finish = rpc_finish,
	.produce = rpc_produce,
	.fail = rpc_fail,
	.release = rpc_release,
};
