/*
 * An annex: a further network namespace in a guest, for the mates (mate.h) whose network on the
 * host is not the sandbox's. A second agent serves it, and its network is always gated.
 */
#include <utlist.h>

#include "base/alloc.h"
#include "base/namespace.h"
#include "oci/spec.h"
#include "protocol/annex.h"
#include "sandbox/internal.h"

struct annex {
	uint32_t number;
	atomic_uint users;
	int namespace_fd;
	struct agent_client *agent;
	struct network *network; /* NULL once the sandbox has stopped */
	struct annex *next;
};

/* Needs the parts lock, as do the next two. */
static void close_annex(struct sandbox *sandbox, struct annex *annex)
{
	struct bh_err ignored; /* the guest has ended, or will be given up */

	if (annex->agent)
		agent_client_shutdown(annex->agent);
	network_free(annex->network);
	if (sandbox->network)
		agent_close_annex(sandbox->agent, annex->number, &ignored);
	agent_client_free(annex->agent);
	LL_DELETE(sandbox->annexes, annex);
	close(annex->namespace_fd);
	free(annex);
}

static int open_annex(struct sandbox *sandbox, struct annex *annex, const Oci__Spec *spec,
		      struct bh_err *err)
{
	uint32_t port = annex_port(annex->number, AGENT__PORT__PORT_RPC);
	struct network_config config = sandbox_network_config(sandbox, spec);
	int fd = agent_open_annex(sandbox->agent, annex->number, err)
			 ?: vm_connect_checked(sandbox->vm, port, port, err);

	if (fd < 0)
		return fd;
	config.agent = annex->agent = agent_client_new(fd, NULL);
	config.namespace_fd = annex->namespace_fd;
	config.annex = annex->number;
	return network_new(&config, &annex->network, err);
}

static struct annex *find_annex(const struct sandbox *sandbox, const char *path)
{
	struct annex *annex;

	LL_FOREACH(sandbox->annexes, annex)
		if (namespace_is(annex->namespace_fd, path))
			return annex;
	return NULL;
}

int annex_enter(struct container *container, struct bh_err *err)
{
	const char *path = sandbox_network_path(container->spec);
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->parts);
	struct annex *annex = path ? find_annex(sandbox, path) : NULL;
	int fd;

	if (sandbox_check_running(sandbox, err) < 0)
		return bh_err_result(err);
	if (path && namespace_is(sandbox->network_fd, path))
		return 0;
	if (!annex) {
		if (container->number > ANNEX_NUMBER_MAX)
			return bh_refuse(
				err, EOVERFLOW,
				"this sandbox has had all the networks that it can: restart it");
		fd = namespace_open_network(path, err);
		if (fd < 0)
			return fd;
		annex = bh_new(struct annex);
		*annex = (struct annex){ container->number, .namespace_fd = fd };
		LL_PREPEND(sandbox->annexes, annex);
		if (open_annex(sandbox, annex, container->spec, err) < 0) {
			close_annex(sandbox, annex);
			return bh_wrap(err, "give the container a network of its own");
		}
	}
	annex->users++;
	container->annex = annex;
	return 0;
}

void annex_drain(struct container *container)
{
	struct bh_err ignored; /* the peers then get resets */

	/* A start that waits for the guest has the lock, and its container has sent nothing. */
	if (pthread_mutex_trylock(&container->operation) != 0)
		return;
	if (container->annex && container->annex->users == 1)
		agent_drain_annex(container->annex->agent, &ignored);
	pthread_mutex_unlock(&container->operation);
}

void annex_leave(struct container *container)
{
	bh_guard(&container->sandbox->parts);
	struct annex *annex = bh_take(&container->annex);

	if (annex && --annex->users == 0)
		close_annex(container->sandbox, annex);
}

void annexes_stop(struct sandbox *sandbox)
{
	for (struct annex *annex = sandbox->annexes; annex; annex = annex->next)
		network_free(bh_take(&annex->network));
}

uint32_t annex_number(const struct container *container)
{
	return container->annex ? container->annex->number : 0;
}

struct network *container_network(const struct container *container)
{
	return container->annex ? container->annex->network : container->sandbox->network;
}

int container_network_fd(const struct container *container)
{
	return container->annex ? container->annex->namespace_fd : container->sandbox->network_fd;
}
