#include "vm/mitigations.h"

#include "base/alloc.h"
#include "base/file.h"

bool vm_cmdline_disables_mitigations(const char *cmdline)
{
	bh_auto(bh_freep) char *copy = bh_strdup(cmdline);
	char *rest = copy, *word;
	bool off = false;

	while ((word = strsep(&rest, " \n")) && !bh_streq(word, "--"))
		if (bh_skip_prefix(word, "mitigations="))
			off = bh_streq(word, "mitigations=off");
	return off;
}

bool vm_wants_mitigations(enum vm_engine engine)
{
	bh_auto(bh_buf_free) struct bh_buf host = { 0 };
	struct bh_err ignored;

	if (engine == VM_ENGINE_QEMU_TCG) /* an emulated CPU does not speculate */
		return false;
	bh_read_file(AT_FDCWD, "/proc/cmdline", 64 * BH_KIB, &host, &ignored);
	return !vm_cmdline_disables_mitigations(bh_buf_text(&host));
}
