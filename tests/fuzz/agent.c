/*
 * An agent's replies, through what the supervisor and the shim make of them. The first byte chooses
 * the call, and whether the rest is its reply or the text of its failure.
 */
#include "sandbox/guest.c" /* NOLINT(bugprone-suspicious-include): for take_events */

#include <assert.h>
#include <sys/socket.h>

#include "fuzz.h"
#include "guest/stats.h"
#include "metrics.h"
#include "protocol/fs_write_back.h"
#include "ttrpc/ttrpc.pb-c.h"

#define INPUT_MAX (32 * BH_KIB) /* it fits in a socket */
#define FRAME_RESPONSE 2

/* A status must not change when a stand-in exits with it. */
static void on_exit_report(void *context, const struct process_exit *exit)
{
	assert(exit->status >= 0 && exit->status <= UINT8_MAX);
}

static const struct process_listener listener = { on_exit_report };
static struct container container = { .references = 1, .number = 1, .id = "c1" };
static struct process process = { .container = &container,
				  .references = 1,
				  .number = 1,
				  .owner.listener = &listener,
				  .suspendable = true };

/* There is no VM: it has no mapped files, and needs no memory. */
__typeof__(vm_write_back_status) __wrap_vm_write_back_status;
__typeof__(resources_relieve) __wrap_resources_relieve;

int __wrap_vm_write_back_status(struct vm *vm, uint32_t number, int timeout_ms,
				struct fs_write_back_status *out, struct bh_err *err)
{
	return 0;
}

int __wrap_resources_relieve(struct resources *resources, struct vm *vm, struct agent_client *agent,
			     Agent__Event__Kind kind, struct bh_err *err)
{
	return 0;
}

static void assert_printable(const char *text)
{
	for (; *text; text++)
		assert((*text >= ' ' && *text <= '~') || *text == '\n' || *text == '\t');
}

static void assert_json(const char *text)
{
	bh_auto(bh_message_freep) Agent__Empty *parsed = NULL;
	struct bh_err err;

	json_decode(text, strlen(text), &agent__empty__descriptor, 0, &parsed, &err);
	assert(parsed);
	for (; *text; text++)
		assert((uint8_t)*text >= ' ');
}

static int ask_for_events(struct bh_err *err)
{
	return take_events(container.sandbox, err);
}

static int ask_for_stats(struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;
	bh_auto(bh_freep) char *json = NULL;
	struct json_writer *writer;

	if (agent_stats(container.sandbox->agent, 1, &stats, err) < 0)
		return bh_err_result(err);
	bh_message_free(metrics_encode(stats, false));
	bh_message_free(metrics_encode(stats, true));
	writer = json_writer_new(0);
	stats_put_json(writer, NULL, stats);
	json = json_writer_finish(writer);
	assert_json(json);
	return 0;
}

static int ask_for_processes(struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__ProcessList *list = NULL;

	if (agent_processes(container.sandbox->agent, 1, &list, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < list->n_processes; i++)
		assert_printable(list->processes[i]->command);
	return 0;
}

static void put_reply(int fd, bool fails, const uint8_t *data, size_t size)
{
	bh_auto(bh_freep) char *text = memcpy(bh_alloc(size + 1, 1), data, size);
	bh_auto(bh_buf_free) struct bh_buf frame = { 0 };
	Ttrpc__Response response = TTRPC__RESPONSE__INIT;
	Ttrpc__Status status = TTRPC__STATUS__INIT;
	size_t packed_size;

	status.code = fails ? (int32_t)(size % 20) : 0;
	status.message = fails ? text : "";
	response.status = &status;
	response.payload = (ProtobufCBinaryData){ size, (uint8_t *)text };
	packed_size = ttrpc__response__get_packed_size(&response);
	bh_buf_append(&frame, (uint32_t[]){ htobe32(packed_size), htobe32(1) }, 8);
	bh_buf_append(&frame, (uint8_t[]){ FRAME_RESPONSE, 0 }, 2);
	bh_buf_commit(&frame,
		      ttrpc__response__pack(&response, bh_buf_reserve(&frame, packed_size)));
	if (bh_write_all(fd, frame.data, frame.size) < 0)
		abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct sandbox *sandbox = sandbox_new(NULL, NULL);

	bh_log_config.fd = -1;
	container.sandbox = sandbox;
	sandbox->containers = &container;
	sandbox->processes = &process;
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static int (*const asks[])(struct bh_err *) = { ask_for_events, ask_for_stats,
							ask_for_processes };
	struct bh_err err;
	int pair[2];

	if (size == 0 || size > INPUT_MAX)
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0)
		abort();
	process.exited = process.suspended = false;
	free(bh_take(&process.failure));
	put_reply(pair[1], data[0] & 0x80, data + 1, size - 1);
	container.sandbox->agent = agent_client_new(pair[0], NULL);
	if (asks[data[0] % bh_countof(asks)](&err) < 0)
		assert_printable(err.text);
	agent_client_free(container.sandbox->agent);
	close(pair[1]);
	return 0;
}
