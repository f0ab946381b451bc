#include "multipart.h"

#include "base/alloc.h"
#include "text.h"

#define BOUNDARY_LENGTH_MAX 200
#define HEAD_SIZE_MAX (16 * BH_KIB)
#define DISPOSITION "\r\nContent-Disposition:"

int multipart_start(struct multipart *form, const char *type, const struct multipart_reader *reader,
		    void *context, struct bh_err *err)
{
	bh_auto(bh_freep) char *boundary = text_parameter(type, "boundary");

	*form = (struct multipart){ reader, context };
	if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_LENGTH_MAX)
		return bh_refuse(err, EINVAL, "the form's Content-Type needs a boundary");
	form->delimiter = bh_format("\r\n--%s", boundary);
	bh_buf_printf(&form->pending, "\r\n"); /* which the first delimiter does without */
	return 0;
}

/* Each of these two steps returns whether it has come to another place. */

static int read_data(struct multipart *form, struct bh_reader *in, struct bh_err *err)
{
	size_t length = strlen(form->delimiter);
	const uint8_t *found = memmem(in->next, in->left, form->delimiter, length);
	size_t size = found ? (size_t)(found - in->next) : in->left - bh_min(in->left, length - 1);
	const void *data = bh_read_view(in, size);
	bool in_part = form->place == MULTIPART_DATA;

	if (in_part && size > 0 && form->reader->data(form->context, data, size, err) < 0)
		return bh_err_result(err);
	if (!found)
		return false;
	bh_read_view(in, length);
	form->place = MULTIPART_HEAD;
	return in_part && form->reader->end(form->context, err) < 0 ? bh_err_result(err) : true;
}

static int read_head(struct multipart *form, struct bh_reader *in, struct bh_err *err)
{
	const uint8_t *end = memmem(in->next, bh_min(in->left, HEAD_SIZE_MAX), "\r\n\r\n", 4);
	bh_auto(bh_freep) char *head = NULL;
	char *disposition;

	if (in->left >= 2 && memcmp(in->next, "--", 2) == 0) {
		form->place = MULTIPART_DONE;
		return false;
	}
	if (!end && in->left >= HEAD_SIZE_MAX)
		return bh_refuse(err, EINVAL, "the headers of a part of the form are too long");
	if (!end)
		return false;
	head = bh_format("%.*s\r\n", (int)(end - in->next), in->next);
	if (strlen(head) != (size_t)(end - in->next) + 2)
		return bh_refuse(err, EINVAL, "the headers of a part of the form hold a NUL");
	bh_read_view(in, end - in->next + 4);
	disposition = strcasestr(head, DISPOSITION);
	disposition = disposition ? disposition + strlen(DISPOSITION) : strstr(head, "\r\n");
	*strstr(disposition, "\r\n") = '\0';
	form->place = MULTIPART_DATA;
	return form->reader->begin(form->context, disposition, err) < 0 ? bh_err_result(err) : true;
}

int multipart_feed(struct multipart *form, const void *data, size_t size, struct bh_err *err)
{
	struct bh_reader in;
	int moved = true;

	if (form->place == MULTIPART_DONE || size == 0)
		return 0;
	bh_buf_append(&form->pending, data, size);
	in = (struct bh_reader){ form->pending.data, form->pending.size };
	while (moved > 0)
		moved = (form->place == MULTIPART_HEAD ? read_head : read_data)(form, &in, err);
	bh_buf_consume(&form->pending, form->pending.size - in.left);
	return moved;
}

int multipart_finish(const struct multipart *form, struct bh_err *err)
{
	return form->place == MULTIPART_DONE
		       ? 0
		       : bh_refuse(err, EINVAL, "the form ends before its last boundary");
}

void multipart_free(struct multipart *form)
{
	free(bh_take(&form->delimiter));
	bh_buf_free(&form->pending);
}
