#include "vm/console.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/log.h"
#include "base/thread.h"
#include "protocol/vm_control.h"

#define NOTICES_MAX 32

void console_listen(struct console *console, console_listener *listener, void *context)
{
	bh_guard(&console->lock);

	console->listener = listener;
	console->context = context;
}

static void pass_on(struct console *console, const char *line, int length, struct bh_buf *notices)
{
	const char *notice = bh_skip_prefix(line, CONTROL_NOTICE_MARK);

	if (notice && console->listener && console->notices < NOTICES_MAX) {
		bh_auto(bh_freep) char *text =
			bh_format("%.*s", (int)(line + length - notice), notice);

		console->notices++;
		bh_buf_append(notices, text, strlen(text) + 1);
	} else if (console->lines_left > 0) {
		bh_debug("vm: %.*s", length, line);
		console->lines_left--;
	}
}

static void pass_on_new_lines(struct console *console, struct bh_buf *notices)
{
	const char *end;

	while ((end = strchr(console->text + console->logged, '\n'))) {
		const char *line = console->text + console->logged;

		pass_on(console, line, (int)(end - line), notices);
		console->logged = end + 1 - console->text;
	}
}

static void drop_oldest(struct console *console, size_t size)
{
	console->size -= size;
	console->logged -= bh_min(console->logged, size);
	memmove(console->text, console->text + size, console->size);
}

static void store(struct console *console, const char *data, size_t size)
{
	size_t start;

	if (size > CONSOLE_SIZE) {
		data += size - CONSOLE_SIZE;
		size = CONSOLE_SIZE;
	}
	if (size > CONSOLE_SIZE - console->size)
		drop_oldest(console, size - (CONSOLE_SIZE - console->size));
	start = console->size;
	for (size_t i = 0; i < size; i++)
		if (data[i] != '\r' && data[i] != '\0')
			console->text[console->size++] = data[i];
	console->text[console->size] = '\0';
	bh_defang(console->text + start);
}

/* Calls the listener without the lock, since that may take one that console_tail's caller has. */
void console_append(struct console *console, const char *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf notices = { 0 };
	console_listener *listener;
	void *context;

	pthread_mutex_lock(&console->lock);
	store(console, data, size);
	pass_on_new_lines(console, &notices);
	listener = console->listener;
	context = console->context;
	pthread_mutex_unlock(&console->lock);
	for (struct bh_reader texts = { notices.data, notices.size }; texts.left > 0;)
		listener(context, bh_read_string(&texts));
}

void console_tail(struct console *console, char *out, size_t size)
{
	bh_guard(&console->lock);
	const char *start = console->text, *end = start + console->size;

	while (end > start && end[-1] == '\n')
		end--;
	if (size > 0 && (size_t)(end - start) >= size) {
		const char *newline = memchr(end - size, '\n', size);

		start = (newline ?: end - size) + 1;
	}
	snprintf(out, size, "%.*s", (int)(end - start), start);
}

bool console_find(struct console *console, const char *marker, char *out, size_t size)
{
	bh_guard(&console->lock);
	const char *found = strstr(console->text, marker);

	if (found)
		snprintf(out, size, "%.*s", (int)strcspn(found, "\n"), found);
	return found;
}
