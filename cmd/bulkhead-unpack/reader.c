/* libarchive is used twice, to decompress and to parse, so that the bytes between can be hashed. */
#include "reader.h"

#include <archive.h>

#include "base/alloc.h"
#include "digest.h"

#define INPUT_SIZE (256 * BH_KIB)
#define PADDING_MAX (16 * BH_MIB) /* after the archive's end */

struct reader {
	struct reader_config config;
	struct archive *decompressor, *parser;
	EVP_MD_CTX *digest;
	off_t offset;
	bool ended;
	struct bh_err failure; /* of the decompressor, if its code is set */
	uint8_t input[INPUT_SIZE];
};

static la_ssize_t read_file(struct archive *archive, void *context, const void **out)
{
	struct reader *reader = context;
	ssize_t size = pread(reader->config.fd, reader->input, INPUT_SIZE, reader->offset);

	if (size < 0) {
		archive_set_error(archive, errno, "%s", strerror(errno));
		return ARCHIVE_FATAL;
	}
	reader->offset += size;
	reader->config.on_input(reader->config.context, size);
	*out = reader->input;
	return size;
}

static int refuse_damaged(struct archive *archive, struct bh_err *err)
{
	return bh_refuse(err, EBADMSG, "it is damaged or cut short (%s)",
			 archive_error_string(archive) ?: "no more is known");
}

static la_ssize_t read_decompressed(struct archive *unused, void *context, const void **out)
{
	struct reader *reader = context;
	la_int64_t offset;
	size_t size = 0;
	int result = reader->ended
			     ? ARCHIVE_EOF
			     : archive_read_data_block(reader->decompressor, out, &size, &offset);

	reader->ended = result == ARCHIVE_EOF;
	if (reader->ended)
		return 0;
	if (result != ARCHIVE_OK)
		return refuse_damaged(reader->decompressor, &reader->failure);
	if (size > *reader->config.bytes_left)
		return bh_refuse(&reader->failure, EFBIG, "the image is too large to unpack");
	*reader->config.bytes_left -= size;
	if (reader->config.diff_id)
		EVP_DigestUpdate(reader->digest, *out, size);
	return (la_ssize_t)size;
}

static int report_failure(const struct reader *reader, struct bh_err *err)
{
	if (!reader->failure.code)
		return refuse_damaged(reader->parser, err);
	*err = reader->failure;
	return bh_err_result(err);
}

static int open_decompressor(struct reader *reader, struct bh_err *err)
{
	struct archive *archive = reader->decompressor = archive_read_new();
	struct archive_entry *entry;
	int result;

	archive_read_support_filter_bzip2(archive);
	archive_read_support_filter_gzip(archive);
	archive_read_support_filter_xz(archive);
	archive_read_support_filter_zstd(archive);
	archive_read_support_format_empty(archive);
	archive_read_support_format_raw(archive);
	if (archive_read_open(archive, reader, NULL, read_file, NULL) != ARCHIVE_OK)
		return refuse_damaged(archive, err);
	if (archive_filter_count(archive) > 2) /* the file counts as one */
		return bh_refuse(err, EBADMSG, "it is compressed more than once");
	result = archive_read_next_header(archive, &entry);
	reader->ended = result == ARCHIVE_EOF;
	return result < ARCHIVE_WARN ? refuse_damaged(archive, err) : 0;
}

int reader_open(const struct reader_config *config, struct reader **out, struct bh_err *err)
{
	bh_auto(reader_freep) struct reader *reader = bh_new(struct reader);

	reader->config = *config;
	reader->digest = digest_new();
	if (open_decompressor(reader, err) < 0)
		return bh_err_result(err);
	reader->parser = archive_read_new();
	archive_read_support_format_empty(reader->parser);
	archive_read_support_format_tar(reader->parser);
	if (archive_read_open(reader->parser, reader, NULL, read_decompressed, NULL) != ARCHIVE_OK)
		return report_failure(reader, err);
	*out = bh_take(&reader);
	return 0;
}

void reader_free(struct reader *reader)
{
	if (!reader)
		return;
	archive_read_free(reader->parser);
	archive_read_free(reader->decompressor);
	EVP_MD_CTX_free(reader->digest);
	free(reader);
}

static int check_end(struct reader *reader, struct bh_err *err)
{
	for (uint64_t padding = 0; !reader->ended;) {
		const void *data;
		la_ssize_t size = read_decompressed(NULL, reader, &data);

		if (size < 0)
			return report_failure(reader, err);
		padding += size;
		if (padding > PADDING_MAX)
			return bh_refuse(err, EBADMSG, "it goes on after the end of its archive");
	}
	if (reader->config.diff_id && !digest_matches(reader->digest, reader->config.diff_id))
		return bh_refuse(err, EBADMSG, "its content does not have the digest %s",
				 reader->config.diff_id);
	return 0;
}

/* In the C locale, libarchive warns of a name that is not ASCII, and gives its bytes unchanged. */
static bool is_about_encoding(const char *warning)
{
	return warning && strstr(warning, "can't be converted");
}

int reader_next(struct reader *reader, struct archive_entry **entry, struct bh_err *err)
{
	int result = archive_read_next_header(reader->parser, entry);

	if (result == ARCHIVE_EOF)
		return reader->failure.code ? report_failure(reader, err) : check_end(reader, err);
	if (result == ARCHIVE_OK ||
	    (result == ARCHIVE_WARN && is_about_encoding(archive_error_string(reader->parser))))
		return 1;
	return report_failure(reader, err);
}

ssize_t reader_read(struct reader *reader, void *out, size_t size, struct bh_err *err)
{
	size_t done = 0;

	while (done < size) {
		la_ssize_t got = archive_read_data(reader->parser, (char *)out + done, size - done);

		if (got < 0)
			return report_failure(reader, err);
		if (got == 0)
			break;
		done += got;
	}
	return (ssize_t)done;
}
