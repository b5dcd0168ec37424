/* From a payload to its struct. */
#include "pith_internal.h"

static void store(uint8_t *member, size_t size, uint64_t number)
{
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
    } copy;
    switch (size) {
    case 1: copy.u8 = (uint8_t)number; break;
    case 2: copy.u16 = (uint16_t)number; break;
    case 4: copy.u32 = (uint32_t)number; break;
    default: copy.u64 = number;
    }
    pith_copy(member, &copy, size);
}

pith_status_t pith_keep_value(pith_bytes_t *in, const pith_field_t *field, uint8_t *member,
                              uint64_t number)
{
    unsigned kind = field->traits & PITH_KIND_MASK;
    pith_bytes_t run;
    if (kind == PITH_KIND_BOOL && number > 1) return PITH_MALFORMED;
    if (kind >= PITH_KIND_TEXT) {
        if (!pith_take(in, number, &run)) return PITH_MALFORMED;
        if (kind == PITH_KIND_TEXT && !pith_is_utf8(run)) return PITH_MALFORMED;
        pith_copy(member, &run, sizeof run);
    } else {
        store(member, field->size, number);
    }
    /* A number that overflows the member does not read back the same. */
    return pith_load(field, member) == number && pith_allows(field, number) ? PITH_OK : PITH_MISFIT;
}

pith_status_t pith_take_value(pith_bytes_t *in, const pith_field_t *field, uint8_t *member)
{
    unsigned kind = field->traits & PITH_KIND_MASK;
    uint64_t number = 0;
    pith_bytes_t run;
    if (kind == PITH_KIND_FLOAT) {
        if (!pith_take(in, field->size, &run)) return PITH_MALFORMED;
        for (size_t i = 0; i < run.len; i++) number = number << 8 | run.data[i];
    } else if (!pith_take_varint(in, &number)) {
        return PITH_MALFORMED;
    }
    if (kind == PITH_KIND_SIGNED) number = number >> 1 ^ (0 - (number & 1));
    return pith_keep_value(in, field, member, number);
}

static pith_status_t take_field(pith_bytes_t *in, const pith_field_t *field, uint8_t *base)
{
    uint8_t *member = base + field->offset;
    uint64_t count = field->count;
    pith_status_t status = PITH_OK;
    if (field->traits & PITH_FIELD_HAS) *(bool *)(base + field->has_offset) = true;
    if (field->traits & PITH_FIELD_BOUNDED) {
        if (!pith_take_varint(in, &count)) return PITH_MALFORMED;
        if (count > field->count) return PITH_MISFIT;
        store(base + field->count_offset, sizeof(uint16_t), count);
    }
    for (uint16_t left = (uint16_t)count; left && status == PITH_OK; left--) {
        status = pith_take_value(in, field, member);
        member += field->size;
    }
    return status;
}

size_t pith_bitmap_bits(const pith_field_t *field)
{
    size_t bits = 0;
    do {
        if (field->traits & PITH_FIELD_OPTIONAL) bits++;
    } while (!(field++->traits & PITH_FIELD_ENDS_GROUP));
    return bits;
}

/* Takes the bitmap of the group that `field` starts. */
static bool take_bitmap(pith_bytes_t *in, const pith_field_t *field, pith_bytes_t *bitmap)
{
    size_t bits = pith_bitmap_bits(field);
    if (!pith_take(in, (bits + 7) / 8, bitmap)) return false;
    return bits % 8 == 0 || bitmap->data[bits / 8] >> bits % 8 == 0;
}

pith_status_t pith_decode(const pith_type_t *type, pith_bytes_t payload, void *value)
{
    pith_bytes_t bitmap = {NULL, 0};
    size_t bit = 0;
    bool starts_group = true;
    pith_copy(value, NULL, type->size);
    if (type->layout) return type->layout->take(type, payload, value);
    for (size_t i = 0; i < type->field_count; i++) {
        const pith_field_t *field = &type->fields[i];
        bool present = true;
        if (starts_group) {
            if (i > 0 && payload.len == 0) break;
            if (!take_bitmap(&payload, field, &bitmap)) return PITH_MALFORMED;
            bit = 0;
        }
        if (field->traits & PITH_FIELD_OPTIONAL) {
            present = bitmap.data[bit / 8] >> bit % 8 & 1;
            bit++;
        }
        if (present) {
            pith_status_t status = take_field(&payload, field, (uint8_t *)value);
            if (status != PITH_OK) return status;
        }
        starts_group = (field->traits & PITH_FIELD_ENDS_GROUP) != 0;
    }
    return PITH_OK;
}
