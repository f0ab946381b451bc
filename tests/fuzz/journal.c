/*
 * The input is a list of edits to a true journal, as a compromised VM might make them: two bytes of
 * offset and one to put there. Whatever loads is shown and undone by force, and that must change
 * nothing outside the workspace.
 */
#include <stdio.h>

#include "confined/confined.h"
#include "fuzz.h"
#include "undo/show.h"
#include "unit/undo/workspace.h"

__typeof__(confined_run) __wrap_confined_run;

int __wrap_confined_run(const struct confined_job *job, size_t max_size, struct bh_buf *out,
			struct bh_err *err)
{
	return 1;
}

static void record_a_run(void)
{
	begin_run(BH_MIB);
	if (!guest_write("../outside/a", "secret") || !guest_mkdir("d") || !guest_mkdir(".git") ||
	    !guest_mkdir(".git/objects") || !guest_write(".git/HEAD", "") ||
	    !guest_write("d/a", "a") || !guest_write("b", "b") || !guest_link("b", "c") ||
	    !guest_symlink("../outside", "l") || !guest_symlink("../outside/a", "m"))
		abort();
	begin_run(BH_MIB);
	if (!guest_move("d", "e", 0) || !guest_write("b", "new") || !guest_remove("c") ||
	    !guest_move("l", "d", 0) || !guest_remove("m") || !guest_chmod("e", 0700) ||
	    !guest_write(".git/objects/n", "n") || !guest_chmod("../outside/a", 0600))
		abort();
}

static void edit_journal(struct bh_reader edits)
{
	const struct journal *journal = run.journal;

	while (edits.left >= 3) {
		uint64_t offset = bh_read_le16(&edits) % (journal->size + journal->contents_size);
		const bool in_records = offset < journal->size;

		if (pwrite(in_records ? journal->fd : journal->contents_fd, bh_read_view(&edits, 1),
			   1, (off_t)(in_records ? offset : offset - journal->size)) != 1)
			abort();
	}
}

static void show_and_undo(void)
{
	FILE *out = fopen("/dev/null", "we");
	struct bh_err err;

	survey(&run);
	undo_show(&plan, &(struct undo_view){ .all = true }, out, &err);
	fclose(out);
	undo(true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_freep) char *before = NULL, *after = NULL;
	struct bh_err err;

	workspace_start(NULL);
	record_a_run();
	before = describe_tree("../outside");
	edit_journal((struct bh_reader){ data, size });
	if (undo_run_open(&run, true, &err) == 0)
		show_and_undo();
	after = describe_tree("../outside");
	if (!bh_streq(before, after))
		abort();
	return workspace_stop(NULL);
}
