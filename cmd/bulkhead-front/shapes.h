/* envd's replies in E2B's JSON. Each function writes one value. */
#pragma once

#include "json/json.h"
#include "protocol/envd.pb-c.h"

void shape_entry(struct json_writer *json, const char *key, const Envd__Entry *entry);
void shape_event(struct json_writer *json, const char *key, const Envd__Event *event);
void shape_exit(struct json_writer *json, const char *key, const Envd__Exit *exit);
void shape_process(struct json_writer *json, const char *key, const Envd__Reply *reply);

/* The entry of a file that was uploaded. */
void shape_upload(struct json_writer *json, const char *key, const Envd__Entry *entry);
