/*
 * The front of `bulkhead serve`, from both sides. An input is a byte for the size of the body's
 * pieces, a request as stage_play takes it, SEPARATOR, and what the guest sends.
 */
#include "fuzz.h"
#include "unit/front/stage.h"

#define SEPARATOR "\n@guest\n"
#define INPUT_MAX (32 * BH_KIB) /* so that neither side waits for the other to read */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *end = data + size, *separator;

	if (size < 1 || size > INPUT_MAX)
		return 0;
	separator = memmem(data + 1, size - 1, SEPARATOR, strlen(SEPARATOR));
	if (separator)
		bh_buf_append(&stage.script, separator + strlen(SEPARATOR),
			      end - separator - strlen(SEPARATOR));
	stage_play(data + 1, (separator ?: end) - data - 1, data[0] + 1);
	if (stage.status < 101 || stage.status > 999 || strchr(bh_buf_text(&stage.headers), '\r'))
		abort();
	stage_reset();
	return 0;
}
