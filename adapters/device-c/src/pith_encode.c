/* From a struct to its payload. */
#include "pith_value.h"

uint64_t pith_load(const pith_field_t *field, const uint8_t *member)
{
    unsigned kind = field->traits & PITH_KIND_MASK;
    bool is_signed = kind == PITH_KIND_SIGNED;
    union {
        uint8_t u8;
        int8_t i8;
        uint16_t u16;
        int16_t i16;
        uint32_t u32;
        int32_t i32;
        uint64_t u64;
        pith_bytes_t run;
    } copy;
    pith_copy(&copy, member, field->size);
    if (kind >= PITH_KIND_TEXT) return copy.run.len;
    switch (field->size) {
    case 1: return is_signed ? (uint64_t)copy.i8 : copy.u8;
    case 2: return is_signed ? (uint64_t)copy.i16 : copy.u16;
    case 4: return is_signed ? (uint64_t)copy.i32 : copy.u32;
    default: return copy.u64;
    }
}

bool pith_allows(const pith_field_t *field, uint64_t number)
{
    for (size_t i = 0; i < field->range_count; i++) {
        if (number - field->ranges[i].first <= field->ranges[i].span) return true;
    }
    return field->range_count == 0;
}

static bool is_present(const pith_field_t *field, const uint8_t *base)
{
    return !(field->traits & PITH_FIELD_HAS) || *(const bool *)(base + field->has_offset);
}

static bool put_field(pith_writer_t *out, const pith_type_t *type, const pith_field_t *field,
                      const uint8_t *base)
{
    const uint8_t *member = base + field->offset;
    uint16_t count = field->count;
    if (!is_present(field, base)) return (field->traits & PITH_FIELD_OPTIONAL) != 0;
    if (field->traits & PITH_FIELD_BOUNDED) {
        count = *(const uint16_t *)(const void *)(base + field->count_offset);
        if (count > field->count) return false;
        pith_put_varint(out, count);
    }
    for (; count; count--, member += field->size) {
        if (!pith_put_value(out, type, field, member)) return false;
    }
    return true;
}

/* Writes the bitmap of the group that `field` starts. */
static void put_bitmap(pith_writer_t *out, const pith_field_t *field, const uint8_t *base)
{
    unsigned bits = 0, used = 0;
    bool last;
    do {
        last = (field->traits & PITH_FIELD_ENDS_GROUP) != 0;
        if (field->traits & PITH_FIELD_OPTIONAL) {
            bits |= (unsigned)is_present(field, base) << used++;
        }
        if (used == 8 || (used && last)) {
            pith_put(out, (uint8_t)bits);
            bits = used = 0;
        }
        field++;
    } while (!last);
}

bool pith_put_fields(pith_writer_t *out, const pith_type_t *type, const void *value)
{
    const uint8_t *base = (const uint8_t *)value;
    size_t used = type->field_count;
    bool starts_group = true;
    /* The payload ends with the group of the last field that has a value. */
    while (used > 1 && !is_present(&type->fields[used - 1], base)) used--;
    for (size_t i = 0; i < used || !starts_group; i++) {
        const pith_field_t *field = &type->fields[i];
        if (starts_group) put_bitmap(out, field, base);
        if (!put_field(out, type, field, base)) return false;
        starts_group = (field->traits & PITH_FIELD_ENDS_GROUP) != 0;
    }
    return true;
}

pith_status_t pith_encode(const pith_type_t *type, const void *value, uint8_t *out, size_t room,
                          size_t *len)
{
    pith_writer_t writer = {out, room, 0};
    if (!pith_put_payload(&writer, type, value)) return PITH_MISFIT;
    *len = writer.len;
    return writer.len <= room ? PITH_OK : PITH_TOO_LONG;
}
