/*
 * Lets mounts propagate between the containers of a guest. Each container's tree has folders of its
 * own in the guest's kernel, even for one volume. So a volume that is to propagate gets a tree for
 * itself, a hub, which the agent mounts once, and the containers bind from there.
 */
#include <sys/mount.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/message.h"
#include "base/path.h"
#include "mounts/flags.h"
#include "mounts/pod_volume.h"
#include "oci/edit.h"
#include "protocol/volume.h"
#include "sandbox/internal.h"

struct hub {
	char *host_path, *guest_path;
	struct tree *tree;
	struct hub *next;
};

static void hub_free(struct hub *hub)
{
	if (!hub)
		return;
	free(hub->host_path);
	free(hub->guest_path);
	tree_free(hub->tree);
	free(hub);
}
BH_DEFINE_AUTO(struct hub *, hub_free)

void hubs_free(struct sandbox *sandbox)
{
	struct hub *hub, *next;

	LL_FOREACH_SAFE(sandbox->hubs, hub, next)
		hub_free(hub);
}

static int mount_in_guest(struct sandbox *sandbox, const struct tree *tree, struct bh_err *err)
{
	bh_auto(bh_freep) Agent__Mount **mounts = bh_alloc(tree->mount_count, sizeof(void *));
	Volume__Hub request = VOLUME__HUB__INIT;

	request.root_share_path = tree->root_share_path;
	request.mounts = mounts;
	for (size_t i = 0; i < tree->mount_count; i++) {
		Oci__Mount *spec = tree->mounts[i].message->spec;

		bh_strings_add(&spec->options, &spec->n_options, "shared");
		mounts[request.n_mounts++] = tree->mounts[i].message;
	}
	return agent_add_hub(sandbox->agent, &request, err);
}

static int add_hub(struct sandbox *sandbox, const char *host_path,
		   const struct container_config *config, struct hub **out, struct bh_err *err)
{
	const struct share_rules rules = { enforcer_policy(sandbox->enforcer), config->dir };
	bh_auto(bh_message_freep) Oci__Spec *spec = tree_new_bare_spec();
	bh_auto(hub_freep) struct hub *hub = bh_new(struct hub);
	uint32_t number = sandbox_next_number(sandbox);

	hub->host_path = bh_strdup(host_path);
	hub->guest_path = bh_format(VOLUME_DIR "/hub-%u", number);
	oci_add_mount(spec, oci_mount_new("bind", host_path, hub->guest_path, "rbind,rslave"));
	if (tree_build(sandbox->vm, number, spec, &(struct tree_origin){ "/" }, &rules, &hub->tree,
		       err) < 0 ||
	    enforcer_protect(sandbox->enforcer, sandbox->vm, hub->tree, err) < 0 ||
	    share_publish(sandbox->vm, hub->tree->parts, hub->tree->part_count, err) < 0 ||
	    mount_in_guest(sandbox, hub->tree, err) < 0)
		return bh_err_result(err);
	LL_PREPEND(sandbox->hubs, hub);
	*out = bh_take(&hub);
	return 0;
}

static bool any_within(char *const *paths, size_t count, const char *folder)
{
	while (count-- > 0)
		if (bh_path_within(paths[count], folder))
			return true;
	return false;
}

/*
 * A hub shows the whole folder, so it would undo what the host hides or protects in the container's
 * own tree.
 */
static bool is_whole(const struct container *container, const struct tree_mount *mount)
{
	const struct tree_mount *end = container->tree->mounts + container->tree->mount_count;
	const char *destination = mount->message->spec->destination;
	const Oci__Linux *linux_ = container->spec->linux_;

	for (const struct tree_mount *later = mount + 1; later < end; later++)
		if (later->message->spec->source &&
		    bh_path_within(later->message->spec->destination, destination))
			return false;
	return !any_within(linux_->masked_paths, linux_->n_masked_paths, destination) &&
	       !any_within(linux_->readonly_paths, linux_->n_readonly_paths, destination);
}

static struct hub *find_hub(const struct sandbox *sandbox, const char *host_path)
{
	struct hub *hub;

	LL_FOREACH(sandbox->hubs, hub)
		if (bh_path_within(host_path, hub->host_path))
			return hub;
	return NULL;
}

/* A slave needs a hub only if a later container may make mounts. A hub is writable. */
static bool needs_hub(const struct tree_mount *mount, const struct oci_mount_options *options,
		      const struct container_config *config)
{
	if (mount_flags_asked(options) & MS_RDONLY)
		return config->pod_member && pod_volume_is_empty_dir(mount->host_path);
	return options->propagation & MS_SHARED || config->pod_member;
}

static int redirect(struct container *container, struct tree_mount *mount,
		    const struct container_config *config, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	Oci__Mount *spec = mount->message->spec;
	struct oci_mount_options options;
	struct hub *hub;

	if (oci_mount_parse(spec, &options, err) < 0)
		return bh_err_result(err);
	if (!(options.propagation & (MS_SHARED | MS_SLAVE)) || !options.recursive ||
	    options.idmap || !is_whole(container, mount))
		return 0;

	bh_guard(&sandbox->hubs_lock);
	hub = find_hub(sandbox, mount->host_path);
	if (!hub && needs_hub(mount, &options, config) &&
	    (sandbox_await_ready(sandbox, err) < 0 ||
	     add_hub(sandbox, mount->host_path, config, &hub, err) < 0))
		return bh_wrap(err, "let mounts propagate through %s", spec->destination);
	if (!hub)
		return 0;
	free(bh_take(&mount->message->share_path));
	free(spec->source);
	spec->source = bh_path_relocate(mount->host_path, hub->host_path, hub->guest_path);
	if (mount_flags_asked(&options) & MS_RDONLY)
		bh_strings_add(&spec->options, &spec->n_options, "rro");
	return 1;
}

int hubs_redirect(struct container *container, const struct container_config *config,
		  struct bh_err *err)
{
	struct tree *tree = container->tree;

	for (struct tree_mount *m = tree->mounts; m < tree->mounts + tree->mount_count; m++) {
		int result =
			m->host_folder && m->host_path ? redirect(container, m, config, err) : 0;

		if (result < 0)
			return result;
		/* The host's own mounts beneath it, which have no source, come with the hub. */
		while (result > 0 && m + 1 < tree->mounts + tree->mount_count &&
		       !m[1].message->spec->source && m[1].message->share_path &&
		       bh_path_within(m[1].message->spec->destination,
				      m->message->spec->destination)) {
			bh_message_free(m[1].message);
			memmove(m + 1, m + 2,
				(size_t)(tree->mounts + --tree->mount_count - (m + 1)) *
					sizeof(*m));
		}
	}
	return 0;
}
