#include "base/checksum.h"

#include <endian.h>

/* This is FNV-1a on whole words, with a shift that carries the high bits down. */
uint64_t bh_checksum(const void *data, size_t size)
{
	uint64_t sum = 0xcbf29ce484222325 ^ size;

	for (size_t done = 0; done < size; done += sizeof(sum)) {
		uint64_t word = 0;

		memcpy(&word, (const uint8_t *)data + done, bh_min(sizeof(word), size - done));
		sum = (sum ^ le64toh(word)) * 0x100000001b3;
		sum ^= sum >> 32;
	}
	return sum;
}
