#include "base/hostname.h"

#include <ctype.h>

#define LABEL_SIZE_MAX 63

bool bh_hostname_parse(const void *text, size_t size, char out[static BH_HOSTNAME_SIZE])
{
	const uint8_t *bytes = text;
	size_t label_size = 0;

	if (size > 0 && bytes[size - 1] == '.')
		size--;
	if (size >= BH_HOSTNAME_SIZE)
		return false;
	for (size_t i = 0; i < size; i++) {
		if (bytes[i] == '.' && label_size > 0)
			label_size = 0;
		else if (!(isascii(bytes[i]) && isalnum(bytes[i])) && bytes[i] != '-' &&
			 bytes[i] != '_')
			return false;
		else if (++label_size > LABEL_SIZE_MAX)
			return false;
		out[i] = (char)tolower(bytes[i]);
	}
	out[size] = '\0';
	return label_size > 0;
}
