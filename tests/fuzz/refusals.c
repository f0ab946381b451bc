/* The notices of a sandbox. The flags that are advised must be safe to paste into a shell. */
#include "enforce/refusals.h"

#include <assert.h>
#include <ctype.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf notices = { 0 }, summary = { 0 }, advice = { 0 };

	bh_buf_append(&notices, data, size);
	refusals_sum_up(bh_buf_text(&notices), &summary);
	refusals_advise(bh_buf_text(&notices), &advice);
	for (size_t i = 0; i + 1 < advice.size; i++)
		assert(isalnum(advice.data[i]) || strchr(" ,-._:[]'", advice.data[i]));
	return 0;
}
