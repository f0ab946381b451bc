/* Finds the NICs that the host plugs in. */
#include <glob.h>
#include <stdio.h>

#include "agent/net/net.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "net/link.h"
#include "protocol/vm.h"

#define DRIVER "/sys/bus/virtio/drivers/virtio_net"
#define FIND_TIMEOUT_MS 20000
#define FIND_INTERVAL_US 10000

static struct nic {
	uint32_t index;
	char *detached; /* the virtio device's name, while it has no driver */
} nics[VM_NICS_MAX];

static bool write_sysfs(const char *path, const char *text)
{
	struct bh_err ignored;

	return bh_write_setting(AT_FDCWD, path, text, &ignored) == 0;
}

/*
 * Binds the driver to a spare virtio-mmio slot, which succeeds once the host has put a device in
 * it.
 */
static bool bind_spare_slot(void)
{
	bool bound = false;
	glob_t slots;

	if (glob("/sys/bus/platform/devices/LNRO0005:*", 0, NULL, &slots) != 0)
		return false;
	for (size_t i = 0; i < slots.gl_pathc && !bound; i++)
		bound = write_sysfs("/sys/bus/platform/drivers/virtio-mmio/bind",
				    strrchr(slots.gl_pathv[i], '/') + 1);
	globfree(&slots);
	return bound;
}

/* Returns the index of a slot's NIC, 0 if the kernel does not have it yet, or -errno. */
static int find_nic(struct mnl_socket *netlink, unsigned slot, struct bh_err *err)
{
	bh_auto(net_links_free) struct net_links links = { 0 };
	struct ether_addr address = vm_nic_address(slot);

	if (net_links_read(netlink, &links, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < links.count; i++)
		if (memcmp(links.items[i].address, &address, sizeof(address)) == 0)
			return (int)links.items[i].index;
	return 0;
}

int net_nic_attach(struct mnl_socket *netlink, unsigned slot, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(FIND_TIMEOUT_MS);
	bh_auto(bh_freep) char *detached = bh_take(&nics[slot].detached);
	int index;

	if (detached)
		write_sysfs(DRIVER "/bind", detached);
	while ((index = find_nic(netlink, slot, err)) == 0) {
		if (bh_left_ms(deadline_ms) == 0)
			return bh_refuse(err, ETIMEDOUT, "the guest found no NIC in slot %u", slot);
		/* A PCI NIC announces itself, in its own time. */
		if (!bind_spare_slot())
			usleep(FIND_INTERVAL_US);
	}
	nics[slot].index = bh_max(index, 0);
	return index;
}

void net_nic_detach(unsigned slot)
{
	char name[IF_NAMESIZE], target[PATH_MAX] = "";
	bh_auto(bh_freep) char *path = NULL;
	uint32_t index = nics[slot].index;

	nics[slot].index = 0;
	if (!if_indextoname(index, name))
		return;
	path = bh_format("/sys/class/net/%s/device", name);
	if (readlink(path, target, sizeof(target) - 1) > 0 &&
	    write_sysfs(DRIVER "/unbind", basename(target)))
		nics[slot].detached = bh_strdup(basename(target));
}

uint32_t net_nic_index(unsigned slot)
{
	return nics[slot].index;
}
