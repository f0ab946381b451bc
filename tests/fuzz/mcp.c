/*
 * What a client of `bulkhead mcp` writes. Whatever that is, each line of the output must be JSON.
 * The tools, whose threads would share the stage here, are reached by the target "front".
 */
#include "mcp/message.h"

#include <sys/mman.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/thread.h"
#include "fuzz.h"
#include "unit/front/stage.h"

int __wrap_bh_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
			   struct bh_err *err);

int __wrap_bh_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
			   struct bh_err *err)
{
	return bh_refuse(err, EAGAIN, "no threads");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_closep) int in = memfd_create("in", 0), out = memfd_create("out", 0);
	bh_auto(bh_buf_free) struct bh_buf output = { 0 };
	struct bh_err err;

	mcp_config = &stage_config;
	bh_write_all(in, data, size);
	lseek(in, 0, SEEK_SET);
	mcp_serve_stdio(in, out);
	lseek(out, 0, SEEK_SET);
	if (bh_read_fd(out, BH_GIB, &output, &err) < 0)
		abort();
	for (const char *line = bh_buf_text(&output), *end; *line; line = end + 1)
		if (!(end = strchr(line, '\n')) ||
		    !json_span_is_valid((struct json_span){ line, end - line }))
			abort();
	return 0;
}
