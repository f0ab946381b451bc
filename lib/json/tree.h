/*
 * A JSON document as a tree, for editing another program's file without losing the parts that we
 * know nothing of. Every function takes NULL for a node, and then finds nothing.
 */
#pragma once

#include "base/buffer.h"
#include "base/err.h"

struct json_node;

enum json_node_type {
	JSON_NODE_ANY,
	JSON_NODE_OBJECT,
	JSON_NODE_ARRAY,
	JSON_NODE_STRING,
};

/* Returns the root, or NULL with err. */
struct json_node *json_tree_parse(const char *text, struct bh_err *err);
void json_tree_free(struct json_node *root);
BH_DEFINE_AUTO(struct json_node *, json_tree_free)

/* Appends the document, indented. */
int json_tree_write(struct json_node *root, struct bh_buf *out, struct bh_err *err);

/* Returns the member of that name and type, or NULL. */
struct json_node *json_node_get(struct json_node *object, const char *key,
				enum json_node_type type);

/* The same, but a member that is missing is added, empty. A new string must then be set. */
struct json_node *json_node_ensure(struct json_node *object, const char *key,
				   enum json_node_type type);

/* Removes a member, if it is there. */
void json_node_remove(struct json_node *object, const char *key);

/* Returns the text of a member, or of an array's item, or NULL if that is not a string. */
const char *json_node_text(struct json_node *object, const char *key);
const char *json_node_item_text(struct json_node *array, size_t index);

/* Returns the number of an array's items. */
size_t json_node_count(struct json_node *array);

/* These two need a node of the right type. */
void json_node_set_text(struct json_node *string, const char *text);
void json_node_append_text(struct json_node *array, const char *text);
