/* The tree with the host's programs, in which only what everybody may read is shown. */
#include "kernel.h"
#include "unit.h"

static void prepare(void)
{
	assert_true(host(
		"for n in 1 2; do mkdir -p $n/root/home/tools; (cd $n/root/home"
		" && mount -t tmpfs -o mode=700 none tools && cd tools"
		" && mkdir open closed unlisted nested && touch plain secret shared open/key closed/plain"
		" && chmod 600 secret open/key && chmod 640 shared && chmod 750 closed"
		" && chmod 711 unlisted && ln -s secret link"
		" && mount -t tmpfs -o mode=700 none nested); done"));
	fs_server_show_only_public(server, 2);
}

static void only_public_files_can_be_looked_up(void **unused)
{
	prepare();
	assert_true(walk("2/root/home/tools/plain") && walk("2/root/home/tools/link") &&
		    walk("2/root/home/tools/open"));
	assert_false(walk("2/root/home/tools/secret") || walk("2/root/home/tools/shared") ||
		     walk("2/root/home/tools/open/key") || walk("2/root/home/tools/closed") ||
		     walk("2/root/home/tools/unlisted") || walk("2/root/home/tools/nested"));
	assert_true(walk("1/root/home/tools/secret") && walk("1/root/home/tools/closed/plain"));
}

static void only_public_files_are_listed(void **unused)
{
	const uint32_t opcodes[] = { FUSE_READDIR, FUSE_READDIRPLUS };

	prepare();
	for (size_t i = 0; i < bh_countof(opcodes); i++) {
		const struct reply *reply =
			ask(opcodes[i], walk("2/root/home/tools"), ARGS(read, .size = 8192));

		assert_non_null(memmem(reply->text, reply->size, "plain", 5));
		assert_null(memmem(reply->text, reply->size, "secret", 6));
		assert_null(memmem(reply->text, reply->size, "nested", 6));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(only_public_files_can_be_looked_up),
		kernel_test(only_public_files_are_listed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
