/* The payloads of packed messages, and of messages with objects. Only their tables name this file's
 * functions, so other firmware does not link it. */
#include "pith_value.h"

/* A place in a payload that is written to `out`, or read from `in`. */
typedef struct {
    const pith_type_t *type;
    pith_writer_t *out;
    pith_bytes_t in;
    /* The bits of the current byte that are done, and that byte if it is read. */
    uint8_t used, byte;
} cursor_t;

static bool is_packed(const cursor_t *at)
{
    return at->type->layout->encoding != PITH_PLAIN;
}

/* Which bit of a number comes at this place on the wire. */
static unsigned bit_of(const cursor_t *at, unsigned place, unsigned bits, unsigned flags)
{
    unsigned bit = at->type->layout->encoding == PITH_PACKED_LSB ? place : bits - 1 - place;
    return flags & PITH_SLOT_SWAPPED ? bits - 8 - (bit & ~7u) + (bit & 7) : bit;
}

/* Moves on by one bit, and gives that bit's mask within its byte. */
static unsigned next_bit(cursor_t *at)
{
    unsigned mask = 1u << bit_of(at, at->used, 8, 0);
    at->used = (at->used + 1) & 7;
    return mask;
}

static void put_bits(cursor_t *at, uint64_t number, unsigned bits, unsigned flags)
{
    pith_writer_t *out = at->out;
    for (unsigned place = 0; place < bits; place++) {
        unsigned bit = bit_of(at, place, bits, flags) & 63, mask;
        if (at->used == 0) pith_put(out, 0);
        mask = next_bit(at);
        if (number >> bit & 1 && out->len <= out->room) out->data[out->len - 1] |= (uint8_t)mask;
    }
}

/* Of more than 64 bits, `*number` says only whether any is set. */
static bool take_bits(cursor_t *at, uint64_t *number, unsigned bits, unsigned flags)
{
    *number = 0;
    for (unsigned place = 0; place < bits; place++) {
        unsigned bit = bit_of(at, place, bits, flags) & 63;
        if (at->used == 0) {
            if (at->in.len == 0) return false;
            at->byte = *at->in.data++;
            at->in.len--;
        }
        if (at->byte & next_bit(at)) *number |= (uint64_t)1 << bit;
    }
    return true;
}

static bool take_padding(cursor_t *at)
{
    uint64_t padding;
    return take_bits(at, &padding, (8u - at->used) & 7, 0) && padding == 0;
}

/* The highest of a value's bits if it is in two's complement, or else 0. */
static uint64_t sign_of(const pith_slot_t *slot)
{
    return (uint64_t)((slot->flags & PITH_SLOT_SIGNED) != 0) << (slot->bits - 1);
}

static uint64_t origin_of(const pith_slot_t *slot)
{
    return slot->flags & PITH_SLOT_FROM_MIN ? slot->field.ranges->first : 0;
}

static size_t stride_of(const pith_slot_t *slot)
{
    return slot->object ? slot->object->size : slot->field.size;
}

static bool has_value(const pith_slot_t *slot, const uint8_t *base)
{
    if (slot->flags & PITH_SLOT_FILLER) return false;
    return !(slot->field.traits & PITH_FIELD_HAS) || *(const bool *)(base + slot->field.has_offset);
}

static bool ends_group(const pith_slot_t *slot)
{
    return (slot->field.traits & PITH_FIELD_ENDS_GROUP) != 0;
}

static bool is_optional(const pith_slot_t *slot)
{
    return (slot->field.traits & PITH_FIELD_OPTIONAL) != 0;
}

static const pith_slot_t *put_group(cursor_t *at, const pith_slot_t *slot, const uint8_t *base);

static bool put_value(cursor_t *at, const pith_slot_t *slot, const uint8_t *member)
{
    unsigned kind = slot->field.traits & PITH_KIND_MASK;
    uint64_t number, sign;
    if (slot->object) return put_group(at, slot->object->slots, member) != NULL;
    if (!is_packed(at)) return pith_put_value(at->out, at->type, &slot->field, member);
    number = pith_load(&slot->field, member);
    if (!pith_allows(&slot->field, number)) return false;
    sign = sign_of(slot);
    number = (number - origin_of(slot) + sign) ^ sign;
    if (number >> (slot->bits - 1) > 1) return false;
    if (slot->flags & PITH_SLOT_PATTERN && number == slot->pattern) return false;
    put_bits(at, number, slot->bits, slot->flags);
    if (kind >= PITH_KIND_TEXT) {
        pith_bytes_t run;
        pith_copy(&run, member, sizeof run);
        if (kind == PITH_KIND_TEXT && !at->type->is_text(run)) return false;
        at->used = 0;
        pith_put_all(at->out, run.data, run.len);
    }
    return true;
}

static bool put_slot(cursor_t *at, const pith_slot_t *slot, const uint8_t *base)
{
    const uint8_t *member = base + slot->field.offset;
    uint16_t count = slot->field.count;
    bool is_there = has_value(slot, base);
    if (slot->flags & (PITH_SLOT_FILLER | PITH_SLOT_PATTERN)) {
        if (is_there) return put_value(at, slot, member);
        put_bits(at, slot->pattern, slot->bits, slot->flags);
        return true;
    }
    if (is_packed(at) && is_optional(slot)) put_bits(at, is_there, 1, 0);
    if (!is_there) return is_optional(slot);
    if (slot->field.traits & PITH_FIELD_BOUNDED) {
        count = *(const uint16_t *)(const void *)(base + slot->field.count_offset);
        if (count > slot->field.count) return false;
        if (is_packed(at)) {
            put_bits(at, count, slot->count_bits, 0);
        } else {
            pith_put_varint(at->out, count);
        }
    }
    for (; count; count--, member += stride_of(slot)) {
        if (!put_value(at, slot, member)) return false;
    }
    return true;
}

static void put_bitmap(pith_writer_t *out, const pith_slot_t *slot, const uint8_t *base)
{
    unsigned bits = 0, used = 0;
    do {
        if (is_optional(slot)) bits |= (unsigned)has_value(slot, base) << used++;
        if (used == 8 || (used && ends_group(slot))) {
            pith_put(out, (uint8_t)bits);
            bits = used = 0;
        }
    } while (!ends_group(slot++));
}

/* Writes the group that `slot` starts. Returns the slot after it, or NULL for a misfit. */
static const pith_slot_t *put_group(cursor_t *at, const pith_slot_t *slot, const uint8_t *base)
{
    if (!is_packed(at)) put_bitmap(at->out, slot, base);
    do {
        if (!put_slot(at, slot, base)) return NULL;
    } while (!ends_group(slot++));
    return slot;
}

bool pith_put_slots(pith_writer_t *out, const pith_type_t *type, const void *value)
{
    const pith_slot_t *slot = type->layout->slots, *last = slot + type->layout->slot_count - 1;
    cursor_t at;
    at.type = type;
    at.out = out;
    /* The payload ends with the group of the last field that has a value. */
    while (last > slot && !has_value(last, (const uint8_t *)value)) last--;
    while (slot && slot <= last) {
        at.used = 0;
        slot = put_group(&at, slot, (const uint8_t *)value);
    }
    return slot != NULL;
}

static pith_status_t take_group(cursor_t *at, const pith_slot_t **next, uint8_t *base);

/* `number` is the bits that were read for the value. */
static pith_status_t keep_value(cursor_t *at, const pith_slot_t *slot, uint8_t *member,
                                uint64_t number)
{
    uint64_t sign = sign_of(slot);
    if ((slot->field.traits & PITH_KIND_MASK) >= PITH_KIND_TEXT && !take_padding(at)) {
        return PITH_MALFORMED;
    }
    return pith_keep_value(&at->in, &slot->field, member, (number ^ sign) - sign + origin_of(slot));
}

static pith_status_t take_value(cursor_t *at, const pith_slot_t *slot, uint8_t *member)
{
    uint64_t number;
    if (slot->object) {
        const pith_slot_t *first = slot->object->slots;
        return take_group(at, &first, member);
    }
    if (!is_packed(at)) return pith_take_value(&at->in, &slot->field, member);
    if (!take_bits(at, &number, slot->bits, slot->flags)) return PITH_MALFORMED;
    return keep_value(at, slot, member, number);
}

static pith_status_t take_slot(cursor_t *at, const pith_slot_t *slot, uint8_t *base)
{
    const pith_field_t *field = &slot->field;
    uint8_t *member = base + field->offset;
    uint64_t number = 0, count = field->count;
    pith_status_t status = PITH_OK;
    if (slot->flags & (PITH_SLOT_FILLER | PITH_SLOT_PATTERN)) {
        if (!take_bits(at, &number, slot->bits, slot->flags)) return PITH_MALFORMED;
        if (!(slot->flags & PITH_SLOT_PATTERN) || number == slot->pattern) return PITH_OK;
        if (slot->flags & PITH_SLOT_FILLER) return PITH_MALFORMED;
    } else if (is_packed(at) && is_optional(slot)) {
        if (!take_bits(at, &number, 1, 0)) return PITH_MALFORMED;
        if (!number) return PITH_OK;
    }
    if (field->traits & PITH_FIELD_HAS) *(bool *)(base + field->has_offset) = true;
    if (slot->flags & PITH_SLOT_PATTERN) return keep_value(at, slot, member, number);
    if (field->traits & PITH_FIELD_BOUNDED) {
        bool has_count = is_packed(at) ? take_bits(at, &count, slot->count_bits, 0)
                                       : pith_take_varint(&at->in, &count);
        if (!has_count) return PITH_MALFORMED;
        if (count > field->count) return PITH_MISFIT;
        *(uint16_t *)(void *)(base + field->count_offset) = (uint16_t)count;
    }
    for (uint16_t left = (uint16_t)count; left && status == PITH_OK; left--) {
        status = take_value(at, slot, member);
        member += stride_of(slot);
    }
    return status;
}

static bool take_bitmap(pith_bytes_t *in, const pith_slot_t *slot, pith_bytes_t *bitmap)
{
    size_t bits = 0;
    do {
        bits += is_optional(slot);
    } while (!ends_group(slot++));
    if (!pith_take(in, (bits + 7) / 8, bitmap)) return false;
    return bits % 8 == 0 || bitmap->data[bits / 8] >> bits % 8 == 0;
}

/* Reads the group that `*next` starts, and moves `*next` past it. */
static pith_status_t take_group(cursor_t *at, const pith_slot_t **next, uint8_t *base)
{
    const pith_slot_t *slot;
    pith_bytes_t bitmap = {NULL, 0};
    pith_status_t status = PITH_OK;
    size_t bit = 0;
    if (!is_packed(at) && !take_bitmap(&at->in, *next, &bitmap)) return PITH_MALFORMED;
    do {
        bool is_there = true;
        slot = (*next)++;
        if (bitmap.len && is_optional(slot)) {
            is_there = bitmap.data[bit / 8] >> bit % 8 & 1;
            bit++;
        }
        if (is_there) status = take_slot(at, slot, base);
    } while (status == PITH_OK && !ends_group(slot));
    return status;
}

pith_status_t pith_take_slots(const pith_type_t *type, pith_bytes_t payload, void *value)
{
    const pith_slot_t *slot = type->layout->slots, *end = slot + type->layout->slot_count;
    cursor_t at;
    at.type = type;
    at.in = payload;
    at.used = at.byte = 0;
    do {
        pith_status_t status = take_group(&at, &slot, (uint8_t *)value);
        if (status != PITH_OK) return status;
        if (!take_padding(&at)) return PITH_MALFORMED;
    } while (slot < end && at.in.len);
    return PITH_OK;
}
