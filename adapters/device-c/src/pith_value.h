/* Writes one value of a plain payload. It is inline because a call would cost the smallest firmware
 * flash, for the sake of pith_layout.c, which that firmware does not link. */
#ifndef PITH_VALUE_H
#define PITH_VALUE_H

#include "pith_internal.h"

static inline bool pith_put_value(pith_writer_t *out, const pith_type_t *type,
                                  const pith_field_t *field, const uint8_t *member)
{
    unsigned kind = field->traits & PITH_KIND_MASK;
    uint64_t number = pith_load(field, member);
    if (!pith_allows(field, number)) return false;
    if (kind == PITH_KIND_FLOAT) {
        if (field->size == 4) number <<= 32;
        for (unsigned i = 0; i < field->size; i++, number <<= 8) {
            pith_put(out, (uint8_t)(number >> 56));
        }
        return true;
    }
    if (kind == PITH_KIND_SIGNED) number = number << 1 ^ (0 - (number >> 63));
    pith_put_varint(out, number);
    if (kind >= PITH_KIND_TEXT) {
        pith_bytes_t run;
        pith_copy(&run, member, sizeof run);
        if (kind == PITH_KIND_TEXT && !type->is_text(run)) return false;
        pith_put_all(out, run.data, run.len);
    }
    return true;
}

#endif
