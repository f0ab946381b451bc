#include "git/jailed.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/spawn.h"
#include "jail/jail.h"

#define ANSWER_SIZE_MAX (64 * BH_MIB)

/* The child is a copy of this process, so an address means the same to it. */
struct question {
	git_parser *parse;
	size_t input_size, argument_size;
};

struct answer {
	size_t verdict, size;
};

static int child_fd = -1;
static bool failed;

static bool receive(int fd, size_t size, struct bh_buf *out)
{
	if (bh_read_full(fd, bh_buf_reserve(out, size), size) != (ssize_t)size)
		return false;
	bh_buf_commit(out, size);
	return true;
}

static bool answer_one(int fd)
{
	bh_auto(bh_buf_free) struct bh_buf input = { 0 };
	bh_auto(bh_buf_free) struct bh_buf argument = { 0 };
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct question question;
	struct answer answer;

	if (bh_read_full(fd, &question, sizeof(question)) != sizeof(question) ||
	    !receive(fd, question.input_size, &input) ||
	    !receive(fd, question.argument_size, &argument))
		return false;
	answer.verdict = question.parse(&input, &argument, &out);
	answer.size = out.size;
	return bh_write_all(fd, &answer, sizeof(answer)) == 0 &&
	       bh_write_all(fd, out.data, out.size) == 0;
}

/* It ends when we do, and keeps none of our locks or pipes. */
static void serve(int fd)
{
	static const struct jail_syscall reading[] = { JAIL_ALLOW(read), JAIL_END };
	struct bh_err err;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	if (bh_install_fds(&fd, 1) < 0 || jail_keep_capabilities(0, &err) < 0 ||
	    jail_allow_only(JAIL_LISTS(jail_basic_syscalls, reading), &err) < 0)
		_exit(1);
	while (answer_one(0))
		continue;
	_exit(0);
}

static bool start(void)
{
	int ends[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return false;
	pid = fork();
	if (pid == 0)
		serve(ends[1]);
	close(ends[1]);
	child_fd = ends[0];
	return pid > 0;
}

static bool send_all(struct bh_reader bytes)
{
	while (bytes.left > 0) {
		ssize_t sent = bh_send(child_fd, bytes.next, bytes.left, NULL, 0);

		if (sent <= 0)
			return false;
		bh_read_view(&bytes, sent);
	}
	return true;
}

bool git_jailed_run(git_parser *parse, struct bh_reader input, struct bh_reader argument,
		    struct bh_buf *out)
{
	const struct question question = { parse, input.left, argument.left };
	struct answer answer = { 0 };

	failed = failed || (child_fd < 0 && !start()) ||
		 !send_all((struct bh_reader){ (const void *)&question, sizeof(question) }) ||
		 !send_all(input) || !send_all(argument) ||
		 bh_read_full(child_fd, &answer, sizeof(answer)) != sizeof(answer) ||
		 answer.size > ANSWER_SIZE_MAX || !receive(child_fd, answer.size, out);
	return !failed && answer.verdict;
}

int git_jailed_check(struct bh_err *err)
{
	return failed ? bh_refuse(err, EIO, "the jailed reader of scripts and git's files failed")
		      : 0;
}

static struct bh_reader bytes_of(const struct bh_buf *buf)
{
	return (struct bh_reader){ buf->data, buf->size };
}

/* Runs a parser whose answer has a fixed size, which may be 0. */
static bool ask(git_parser *parse, const struct bh_buf *input, struct bh_reader argument, void *out,
		size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };

	if (!git_jailed_run(parse, bytes_of(input), argument, &answer) || answer.size != size)
		return false;
	if (size > 0)
		memcpy(out, answer.data, size);
	return true;
}

static void terminate(struct git_id *id)
{
	id->text[sizeof(id->text) - 1] = '\0';
}

static bool parse_commit(const struct bh_buf *text, const struct bh_buf *unused, struct bh_buf *out)
{
	struct git_commit commit = { 0 };
	bool parsed = git_parse_commit(bh_buf_text(text), &commit);

	bh_buf_append(out, &commit, sizeof(commit));
	return parsed;
}

bool git_jailed_parse_commit(const struct bh_buf *text, struct git_commit *out)
{
	if (!ask(parse_commit, text, (struct bh_reader){ 0 }, out, sizeof(*out)))
		return false;
	terminate(&out->tree);
	for (size_t i = 0; i < GIT_PARENTS_MAX; i++)
		terminate(&out->parents[i]);
	return out->parent_count <= GIT_PARENTS_MAX;
}

/* The argument is a byte with the size of an id, and then the name. */
static bool search_tree(const struct bh_buf *tree, const struct bh_buf *argument,
			struct bh_buf *out)
{
	struct git_entry entry;
	bool parsed = git_search_tree(bytes_of(tree), argument->data[0], bh_buf_text(argument) + 1,
				      &entry);

	bh_buf_append(out, &entry, sizeof(entry));
	return parsed;
}

bool git_jailed_search_tree(const struct bh_buf *tree, size_t id_size, const char *name,
			    struct git_entry *out)
{
	bh_auto(bh_buf_free) struct bh_buf argument = { 0 };

	bh_buf_printf(&argument, "%c%s", (int)id_size, name);
	if (!ask(search_tree, tree, bytes_of(&argument), out, sizeof(*out)))
		return false;
	terminate(&out->id);
	return true;
}

static bool judge_todo(const struct bh_buf *text, const struct bh_buf *unused, struct bh_buf *out)
{
	return git_todo_is_harmless(bh_buf_text(text), text->size);
}

bool git_jailed_todo_is_harmless(const struct bh_buf *text)
{
	return ask(judge_todo, text, (struct bh_reader){ 0 }, NULL, 0);
}

static bool judge_options(const struct bh_buf *text, const struct bh_buf *unused,
			  struct bh_buf *out)
{
	return git_options_are_harmless(bh_buf_text(text), text->size);
}

bool git_jailed_options_are_harmless(const struct bh_buf *text)
{
	return ask(judge_options, text, (struct bh_reader){ 0 }, NULL, 0);
}

static bool judge_paths(const struct bh_buf *listing, const struct bh_buf *unused,
			struct bh_buf *out)
{
	return git_paths_are_safe(bytes_of(listing));
}

bool git_jailed_paths_are_safe(const struct bh_buf *listing)
{
	return ask(judge_paths, listing, (struct bh_reader){ 0 }, NULL, 0);
}

static void list_word(const char *word, enum git_word kind, void *out)
{
	bh_buf_append(out, &(uint8_t){ kind == GIT_WORD_SCRIPT }, 1);
	bh_buf_append(out, word, strlen(word) + 1);
}

static bool scan_command(const struct bh_buf *text, const struct bh_buf *unused, struct bh_buf *out)
{
	git_command_words(bh_buf_text(text), list_word, out);
	return true;
}

static bool scan_script(const struct bh_buf *text, const struct bh_buf *unused, struct bh_buf *out)
{
	git_script_words(bh_buf_text(text), list_word, out);
	return true;
}

static void find_words(git_parser *scan, const char *text, git_word_found *found, void *context)
{
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };

	git_jailed_run(scan, (struct bh_reader){ (const void *)text, strlen(text) },
		       (struct bh_reader){ 0 }, &answer);
	for (struct bh_reader words = bytes_of(&answer); words.left > 0;) {
		enum git_word kind = bh_read_u8(&words) ? GIT_WORD_SCRIPT : GIT_WORD_ARGUMENT;
		const char *word = bh_read_string(&words);

		if (!word)
			return;
		found(word, kind, context);
	}
}

void git_jailed_command_words(const char *command, git_word_found *found, void *context)
{
	find_words(scan_command, command, found, context);
}

void git_jailed_script_words(const char *script, git_word_found *found, void *context)
{
	find_words(scan_script, script, found, context);
}
