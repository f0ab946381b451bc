#include "net/sysctl.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"
#include "oci/sysctl.h"

#define VALUE_SIZE 64

int net_sysctl_read(const char *path, char *out, size_t size)
{
	bh_auto(bh_freep) char *full_path = bh_format("/proc/sys/net/%s", path);
	bh_auto(bh_closep) int fd = open(full_path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -errno : bh_read_some(fd, out, size - 1);

	if (length < 0)
		return (int)length;
	out[length] = '\0';
	out[strcspn(out, "\n")] = '\0';
	return 0;
}

int net_sysctl_write(const char *path, const char *value, struct bh_err *err)
{
	bh_auto(bh_freep) char *full_path = bh_format("/proc/sys/net/%s", path);

	return bh_write_setting(AT_FDCWD, full_path, value, err);
}

void net_sysctls_add(Net__Link *link, const char *path, const char *value)
{
	Net__Sysctl *sysctl = bh_message_new(&net__sysctl__descriptor);

	sysctl->path = bh_strdup(path);
	sysctl->value = bh_strdup(value);
	link->sysctls = bh_realloc(link->sysctls, link->n_sysctls + 1, sizeof(void *));
	link->sysctls[link->n_sysctls++] = sysctl;
}

static char *conf_path(const char *family, const char *link, const char *name)
{
	return bh_format("%s/conf/%s/%s", family, link, name);
}

static void add_ipv6(Net__Link *link, const char *name, const char *value)
{
	bh_auto(bh_freep) char *path = conf_path("ipv6", link->name, name);

	net_sysctls_add(link, path, value);
}

/* Adds the link's sysctls that somebody has changed from the namespace's defaults. */
static void add_changed(Net__Link *link, const char *family)
{
	bh_auto(bh_freep) char *folder = bh_format("/proc/sys/net/%s/conf/%s", family, link->name);
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, folder);

	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *path = conf_path(family, link->name, entry->d_name);
		bh_auto(bh_freep) char *default_path = conf_path(family, "default", entry->d_name);
		char value[VALUE_SIZE], usual[VALUE_SIZE];

		if (net_sysctl_read(path, value, sizeof(value)) == 0 &&
		    net_sysctl_read(default_path, usual, sizeof(usual)) == 0 &&
		    !bh_streq(value, usual) && !bh_streq(entry->d_name, "disable_ipv6"))
			net_sysctls_add(link, path, value);
	}
}

static void add_ipv6_switch(Net__Link *link, const Oci__Linux *spec)
{
	bh_auto(bh_freep) char *path = conf_path("ipv6", link->name, "disable_ipv6");
	const char *wanted = oci_sysctl_value(spec, "net/ipv6/conf/all/disable_ipv6");
	char host[VALUE_SIZE] = "1";

	net_sysctl_read(path, host, sizeof(host));
	if (link->has_slot && bh_streq(host, "0")) {
		/* The host side configures itself, and the guest gets copies of its addresses. */
		add_ipv6(link, "addr_gen_mode", "1");
		add_ipv6(link, "accept_ra", "0");
	}
	add_ipv6(link, "disable_ipv6", wanted ?: host);
}

static bool belongs_to(const char *path, const char *link)
{
	const char *rest = bh_skip_prefix(oci_sysctl_interface(path) ?: "", link);

	return rest && *rest == '/';
}

void net_sysctls_collect(Net__Link *link, const Oci__Linux *spec)
{
	if (link->has_slot) {
		add_changed(link, "ipv4");
		add_changed(link, "ipv6");
	}
	add_ipv6_switch(link, spec);
	for (size_t i = 0; i < spec->n_sysctl; i++) {
		bh_auto(bh_freep) char *path = oci_sysctl_path(spec->sysctl[i]->key);

		if (belongs_to(path, link->name))
			net_sysctls_add(link, path + strlen("net/"), spec->sysctl[i]->value);
	}
}
