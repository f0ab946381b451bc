/* An image: input that starts with a brace is its manifest and configuration, and other input a
 * layer. */
#include "fuzz.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/message.h"
#include "manifest.h"
#include "unpack.h"

#define TAR_BLOCK 512
#define TAR_CHECKSUM_OFFSET 148
#define TAR_CHECKSUM_SIZE 8
#define TAR_MAGIC_OFFSET 257

static void parse_documents(const struct bh_buf *text)
{
	bh_auto(bh_message_freep) Manifest__Manifest *manifest = NULL;
	bh_auto(bh_message_freep) Manifest__Config *config = NULL;
	struct bh_err err;

	manifest_parse(text, &manifest, &err);
	manifest_parse_config(text, 1, &config, &err);
}

/* Otherwise hardly any mutation of a header would be parsed. */
static void mend_checksums(struct bh_buf *tar)
{
	for (size_t at = 0; at + TAR_BLOCK <= tar->size; at += TAR_BLOCK) {
		uint8_t *block = tar->data + at;
		unsigned sum = 0;

		if (memcmp(block + TAR_MAGIC_OFFSET, "ustar", 5) != 0)
			continue;
		memset(block + TAR_CHECKSUM_OFFSET, ' ', TAR_CHECKSUM_SIZE);
		for (size_t i = 0; i < TAR_BLOCK; i++)
			sum += block[i];
		snprintf((char *)block + TAR_CHECKSUM_OFFSET, TAR_CHECKSUM_SIZE, "%06o", sum);
	}
}

/* The layer is applied twice, so that its whiteouts have something to hide. */
static void unpack_layer(const struct bh_buf *tar)
{
	bh_auto(bh_closep) int layer_fd = memfd_create("layer", MFD_CLOEXEC);
	bh_auto(bh_closep) int output_fd = memfd_create("output", MFD_CLOEXEC);
	const struct unpack_layer layers[] = { { layer_fd }, { layer_fd } };
	struct bh_err err;

	bh_write_all(layer_fd, tar->data, tar->size);
	unpack(&(struct unpack_job){ layers, bh_countof(layers), output_fd, 4 * BH_MIB, 1000 },
	       &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf input = { 0 };

	bh_buf_append(&input, data, size);
	if (size > 0 && data[0] == '{') {
		parse_documents(&input);
	} else {
		mend_checksums(&input);
		unpack_layer(&input);
	}
	return 0;
}
