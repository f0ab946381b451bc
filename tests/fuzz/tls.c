#include <assert.h>

#include "fuzz.h"
#include "net/tls.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char name[BH_HOSTNAME_SIZE], again[BH_HOSTNAME_SIZE];

	if (tls_hello_name(data, size, name) == 0 && name[0])
		assert(bh_hostname_parse(name, strlen(name), again) && bh_streq(name, again));
	return 0;
}
