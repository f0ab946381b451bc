/*
 * The lower files are a tree of their own, in which the guest locates no mounts. The file server
 * therefore shows it as one file system, which is what an overlay needs of a layer.
 */
#include "sandbox/lower.h"

#include "base/alloc.h"
#include "base/message.h"
#include "oci/edit.h"

/* A whole root is mounted here, so that no mount point is ever made in it. */
#define TREE_PLACE "/tree"

static void add_bind(Oci__Spec *spec, const char *source, const char *destination)
{
	oci_add_mount(spec, oci_mount_new("bind", source, destination, "rbind,ro,rro,nodev"));
}

/* A path may have gone since a sandbox was described. */
static Oci__Spec *spec_of(const Root__Lower *lower)
{
	Oci__Spec *spec = tree_new_bare_spec();
	Oci__Linux *linux_ = spec->linux_;

	if (lower->tree)
		add_bind(spec, lower->tree, TREE_PLACE);
	for (size_t i = 0; !lower->tree && i < lower->n_paths; i++)
		if (access(lower->paths[i], F_OK) == 0)
			add_bind(spec, lower->paths[i], lower->paths[i]);
	for (size_t i = 0; i < lower->n_masked; i++)
		bh_strings_add(&linux_->masked_paths, &linux_->n_masked_paths, lower->masked[i]);
	oci_sort_mounts(spec);
	return spec;
}

/* Without root, we run in a user namespace in which the user is root. */
static int set_owner(struct vm *vm, const struct container_config *config, struct bh_err *err)
{
	const Root__User *user = config->setup->user;
	const struct fs_owner owner = {
		.host_uid = config->rootless	 ? 0
			    : user->has_host_uid ? user->host_uid
						 : user->uid,
		.host_gid = config->rootless	 ? 0
			    : user->has_host_gid ? user->host_gid
						 : user->gid,
		.guest_uid = user->uid,
		.guest_gid = user->gid,
		.rootless = config->rootless,
	};

	return user->uid == 0 ? 0 : vm_set_owner(vm, &owner, err);
}

int lower_share(struct container *container, const struct container_config *config,
		struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	const struct share_rules rules = { enforcer_policy(sandbox->enforcer), config->dir };
	bh_auto(bh_message_freep) Oci__Spec *spec = config->lower ? spec_of(config->lower) : NULL;

	if (config->setup && set_owner(sandbox->vm, config, err) < 0)
		return bh_err_result(err);
	if (!spec)
		return 0;
	if (tree_build(sandbox->vm, sandbox_next_number(sandbox), spec,
		       &(struct tree_origin){ "/" }, &rules, &container->lower, err) < 0)
		return bh_blame_caller(err);
	if (!config->lower->tree &&
	    vm_show_only_public(sandbox->vm, container->lower->number, err) < 0)
		return bh_err_result(err);
	return share_publish(sandbox->vm, container->lower->parts, container->lower->part_count,
			     err);
}

Agent__Lower *lower_describe(const struct container *container,
			     const struct container_config *config)
{
	const Oci__Mount *whole;
	Agent__Lower *lower;

	if (!container->lower)
		return NULL;
	whole = config->lower->tree ? container->lower->mounts[0].message->spec : NULL;
	lower = bh_message_new(&agent__lower__descriptor);
	lower->share_path =
		bh_format("%s%s", container->lower->root_share_path, whole ? TREE_PLACE : "");
	for (size_t i = 0; whole && i < whole->n_options; i++) {
		const char *flag = whole->options[i];

		if (bh_streq(flag, "noexec") || bh_streq(flag, "nosuid") ||
		    bh_streq(flag, "nosymfollow"))
			bh_strings_add(&lower->flags, &lower->n_flags, flag);
	}
	return lower;
}
