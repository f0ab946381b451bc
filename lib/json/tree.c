/* A struct json_node is yajl's value under another name. */
#include "json/tree.h"

#include <yajl/yajl_gen.h>
#include <yajl/yajl_tree.h>

#include "base/alloc.h"

BH_DEFINE_AUTO(yajl_gen, yajl_gen_free)

static const yajl_type types[] = {
	[JSON_NODE_ANY] = yajl_t_any,
	[JSON_NODE_OBJECT] = yajl_t_object,
	[JSON_NODE_ARRAY] = yajl_t_array,
	[JSON_NODE_STRING] = yajl_t_string,
};

struct json_node *json_tree_parse(const char *text, struct bh_err *err)
{
	char why[256] = "";
	yajl_val root = yajl_tree_parse(text, why, sizeof(why));

	if (!root)
		bh_err_set(err, EINVAL, false, "not JSON: %.*s", (int)strcspn(why, "\n"), why);
	return (struct json_node *)root;
}

void json_tree_free(struct json_node *root)
{
	yajl_tree_free((yajl_val)root);
}

static bool put_text(yajl_gen gen, const char *text)
{
	return yajl_gen_string(gen, (const uint8_t *)text, strlen(text)) == yajl_gen_status_ok;
}

/* False if the value is nested more deeply than yajl can write. */
static bool put_value(yajl_gen gen, yajl_val value)
{
	if (YAJL_IS_OBJECT(value)) {
		if (yajl_gen_map_open(gen) != yajl_gen_status_ok)
			return false;
		for (size_t i = 0; i < value->u.object.len; i++)
			if (!put_text(gen, value->u.object.keys[i]) ||
			    !put_value(gen, value->u.object.values[i]))
				return false;
		yajl_gen_map_close(gen);
	} else if (YAJL_IS_ARRAY(value)) {
		if (yajl_gen_array_open(gen) != yajl_gen_status_ok)
			return false;
		for (size_t i = 0; i < value->u.array.len; i++)
			if (!put_value(gen, value->u.array.values[i]))
				return false;
		yajl_gen_array_close(gen);
	} else if (YAJL_IS_STRING(value)) {
		put_text(gen, value->u.string);
	} else if (YAJL_IS_NUMBER(value)) {
		yajl_gen_number(gen, value->u.number.r, strlen(value->u.number.r));
	} else if (YAJL_IS_NULL(value)) {
		yajl_gen_null(gen);
	} else {
		yajl_gen_bool(gen, YAJL_IS_TRUE(value));
	}
	return true;
}

int json_tree_write(struct json_node *root, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(yajl_gen_freep) yajl_gen gen = yajl_gen_alloc(NULL);
	const uint8_t *text;
	size_t size;

	yajl_gen_config(gen, yajl_gen_beautify, 1);
	yajl_gen_config(gen, yajl_gen_indent_string, "  ");
	if (!put_value(gen, (yajl_val)root))
		return bh_refuse(err, EINVAL, "it is nested too deeply");
	yajl_gen_get_buf(gen, &text, &size);
	bh_buf_append(out, text, size);
	return 0;
}

struct json_node *json_node_get(struct json_node *object, const char *key, enum json_node_type type)
{
	const char *path[] = { key, NULL };

	return key ? (struct json_node *)yajl_tree_get((yajl_val)object, path, types[type]) : NULL;
}

struct json_node *json_node_ensure(struct json_node *object, const char *key,
				   enum json_node_type type)
{
	yajl_val parent = (yajl_val)object, value;
	size_t count;

	if (!YAJL_IS_OBJECT(parent) || json_node_get(object, key, JSON_NODE_ANY))
		return json_node_get(object, key, type);
	value = bh_alloc(1, sizeof(*value));
	value->type = types[type];
	count = ++parent->u.object.len;
	parent->u.object.keys = bh_realloc(parent->u.object.keys, count, sizeof(char *));
	parent->u.object.values = bh_realloc(parent->u.object.values, count, sizeof(yajl_val));
	parent->u.object.keys[count - 1] = bh_strdup(key);
	parent->u.object.values[count - 1] = value;
	return (struct json_node *)value;
}

void json_node_remove(struct json_node *object, const char *key)
{
	yajl_val parent = (yajl_val)object;
	size_t kept = 0;

	if (!YAJL_IS_OBJECT(parent))
		return;
	for (size_t i = 0; i < parent->u.object.len; i++) {
		if (bh_streq(parent->u.object.keys[i], key)) {
			free((char *)parent->u.object.keys[i]);
			yajl_tree_free(parent->u.object.values[i]);
			continue;
		}
		parent->u.object.keys[kept] = parent->u.object.keys[i];
		parent->u.object.values[kept++] = parent->u.object.values[i];
	}
	parent->u.object.len = kept;
}

const char *json_node_text(struct json_node *object, const char *key)
{
	yajl_val value = (yajl_val)json_node_get(object, key, JSON_NODE_STRING);

	return value ? value->u.string : NULL;
}

size_t json_node_count(struct json_node *array)
{
	yajl_val value = (yajl_val)array;

	return YAJL_IS_ARRAY(value) ? value->u.array.len : 0;
}

const char *json_node_item_text(struct json_node *array, size_t index)
{
	if (index >= json_node_count(array))
		return NULL;
	return YAJL_GET_STRING(((yajl_val)array)->u.array.values[index]);
}

void json_node_set_text(struct json_node *string, const char *text)
{
	yajl_val value = (yajl_val)string;

	free(value->u.string);
	value->u.string = bh_strdup(text);
}

void json_node_append_text(struct json_node *array, const char *text)
{
	yajl_val parent = (yajl_val)array, item = bh_alloc(1, sizeof(*item));

	item->type = yajl_t_string;
	item->u.string = bh_strdup(text);
	parent->u.array.values =
		bh_realloc(parent->u.array.values, parent->u.array.len + 1, sizeof(yajl_val));
	parent->u.array.values[parent->u.array.len++] = item;
}
