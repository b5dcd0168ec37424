/* Payloads: the tables that describe a message, and reading and writing by them. */
#ifndef PITH_PAYLOAD_H
#define PITH_PAYLOAD_H

#include <float.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#define PITH_MUST_USE __attribute__((warn_unused_result))
#else
#define PITH_MUST_USE
#endif

typedef enum {
    PITH_OK,
    /* No room or number is free now. Poll, receive, and try again. */
    PITH_BUSY,
    /* It can never fit the buffers or the link. */
    PITH_TOO_LONG,
    /* A value breaks the schema, or a required one is absent. */
    PITH_MISFIT,
    /* The bytes are not a payload of this message. */
    PITH_MALFORMED,
    /* An argument or a setting is wrong, as the function's comment says. */
    PITH_MISUSE,
    /* One of the application's storage hooks failed. */
    PITH_STORAGE
} pith_status_t;

/* Neither owns what it points to, and a text need not end in a zero byte. */
typedef struct {
    const char *data;
    size_t len;
} pith_text_t;

typedef struct {
    const uint8_t *data;
    size_t len;
} pith_bytes_t;

/* Where double is narrower than 64 bits, as on AVR, an f64 field holds its IEEE 754 bits. */
#if DBL_MANT_DIG == 53
typedef double pith_f64_t;
#else
typedef uint64_t pith_f64_t;
#endif

/* A field's `traits`: one kind, and any of the flags. */
enum {
    PITH_KIND_UNSIGNED,
    PITH_KIND_SIGNED,
    PITH_KIND_BOOL,
    PITH_KIND_FLOAT,
    PITH_KIND_TEXT,
    PITH_KIND_BYTES,
    PITH_KIND_MASK = 7,
    /* It has a bit in its group's bitmap. */
    PITH_FIELD_OPTIONAL = 8,
    /* It is optional or in a later group, and has a `has_` member. */
    PITH_FIELD_HAS = 16,
    /* It has a `_count` member. */
    PITH_FIELD_BOUNDED = 32,
    PITH_FIELD_ENDS_GROUP = 64
};

/* Values from `first` to `first + span`, modulo 2^64. They stand for an integer, the bits of
 * a float, or the length of a text or of bytes. */
typedef struct {
    uint64_t first;
    uint64_t span;
} pith_range_t;

typedef struct {
    uint8_t traits;
    /* Of one value in the struct. */
    uint8_t size;
    /* The most values that it holds. */
    uint16_t count;
    size_t offset;
    size_t has_offset;
    size_t count_offset;
    /* What the schema allows; with none, all that the type holds. */
    const pith_range_t *ranges;
    size_t range_count;
} pith_field_t;

/* A slot's `flags`. */
enum {
    /* It is a `skip` or a `const`, and has no member. */
    PITH_SLOT_FILLER = 1,
    /* Its `pattern` is what a filler must hold, or what stands for an absent value. */
    PITH_SLOT_PATTERN = 2,
    /* Its bits hold the steps above the start of its first range. */
    PITH_SLOT_FROM_MIN = 4,
    /* Its bits hold two's complement. */
    PITH_SLOT_SIGNED = 8,
    /* Its bytes are in the opposite order to the one that the bit order implies. */
    PITH_SLOT_SWAPPED = 16
};

/* A field or a filler of a message that is packed or has objects. */
typedef struct {
    pith_field_t field;
    /* NULL unless the field holds objects. */
    const struct pith_object *object;
    /* In a packed message, the bits of a value or of a text's length, and of an array's count. */
    uint16_t bits;
    uint8_t count_bits;
    uint8_t flags;
    uint64_t pattern;
} pith_slot_t;

typedef struct pith_object {
    const pith_slot_t *slots;
    /* Of the struct. */
    size_t size;
} pith_object_t;

enum { PITH_PLAIN, PITH_PACKED_MSB, PITH_PACKED_LSB };

struct pith_type;
struct pith_writer;

typedef struct {
    /* pith_take_slots */
    pith_status_t (*take)(const struct pith_type *type, pith_bytes_t payload, void *value);
    const pith_slot_t *slots;
    uint16_t slot_count;
    uint8_t encoding;
    /* The kinds of a batch's columns. */
    uint8_t column_count;
    const uint8_t *columns;
} pith_layout_t;

typedef struct pith_type {
    uint16_t id;
    uint16_t field_count;
    const pith_field_t *fields;
    /* Of the struct. */
    size_t size;
    /* pith_is_utf8 if there is a text field, so that other messages do not pay for it. */
    bool (*is_text)(pith_bytes_t bytes);
    /* pith_put_fields, or pith_put_slots if there is a layout. */
    bool (*put)(struct pith_writer *out, const struct pith_type *type, const void *value);
    /* In the place of `fields`, for a message that is packed or has objects. */
    const pith_layout_t *layout;
} pith_type_t;

/* Only the tables name these, so that firmware links the ones that its messages need. */
bool pith_put_fields(struct pith_writer *out, const pith_type_t *type, const void *value);
bool pith_put_slots(struct pith_writer *out, const pith_type_t *type, const void *value);
pith_status_t pith_take_slots(const pith_type_t *type, pith_bytes_t payload, void *value);
PITH_MUST_USE bool pith_is_utf8(pith_bytes_t bytes);

/* A text from a C string, or an empty one from NULL. */
pith_text_t pith_text(const char *string);

/* Checks `value`, a struct of this type, and writes its payload. `*len` is the payload's
 * length, also with PITH_TOO_LONG. */
PITH_MUST_USE pith_status_t pith_encode(const pith_type_t *type, const void *value, uint8_t *out,
                                        size_t room, size_t *len);

/* Checks a payload and fills `value`, whose texts and bytes then point into the payload.
 * Groups newer than the type are skipped. After a failure, `value` means nothing. */
PITH_MUST_USE pith_status_t pith_decode(const pith_type_t *type, pith_bytes_t payload, void *value);

#ifdef __cplusplus
}
#endif

#endif
