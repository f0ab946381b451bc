/* Mappings of user and group ids, for a container's user namespace or for a mount. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

struct oci_id_map {
	Oci__IdMapping *const *mappings;
	size_t count;
};

/* These take the maps of an Oci__Linux or an Oci__Mount. */
#define OCI_UID_MAP(owner) ((struct oci_id_map){ (owner)->uid_mappings, (owner)->n_uid_mappings })
#define OCI_GID_MAP(owner) ((struct oci_id_map){ (owner)->gid_mappings, (owner)->n_gid_mappings })

/* Returns what an id is outside, or -1 if it is not mapped. An empty map changes nothing. */
uint32_t oci_outer_id(struct oci_id_map map, uint32_t id);

/* Returns the descriptor of a new user namespace with these maps, and no process in it. */
int oci_user_namespace_new(struct oci_id_map uids, struct oci_id_map gids, struct bh_err *err);

/* Gives a section that has no mappings those of an existing user namespace. */
int oci_take_id_maps(int namespace_fd, Oci__Linux *section, struct bh_err *err);
