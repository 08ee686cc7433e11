//! The files that Confluent's serializers take for known, and so send no reference for. Those of
//! `google/protobuf` come with the parser.

pub(super) fn text(path: &str) -> Option<String> {
    let (folder, file) = path.strip_suffix(".proto")?.rsplit_once('/')?;
    let (package, body) = match (folder, file) {
        ("confluent", "meta") => ("confluent", META.to_owned()),
        ("confluent/type" | "confluent/types", "decimal") => {
            ("confluent.type", message("Decimal", "bytes value, uint32 precision, int32 scale"))
        }
        ("confluent/type", "variant") => {
            ("confluent.type", message("Variant", "bytes metadata, bytes value"))
        }
        ("google/type", _) => ("google.type", google_type(file)?),
        _ => return None,
    };
    Some(format!("syntax = 'proto3'; package {package}; {body}"))
}

const META: &str = "import 'google/protobuf/descriptor.proto';
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }";

fn google_type(file: &str) -> Option<String> {
    let import = |file: &str| format!("import 'google/protobuf/{file}.proto';");
    Some(match file {
        "calendar_period" => enumeration(
            "CalendarPeriod",
            "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR",
        ),
        "color" => {
            import("wrappers")
                + &message(
                    "Color",
                    "float red, float green, float blue, google.protobuf.FloatValue alpha",
                )
        }
        "date" => message("Date", "int32 year, int32 month, int32 day"),
        "datetime" => format!(
            "{} message DateTime {{ {} oneof time_offset {{ {} }} }} {}",
            import("duration"),
            fields(
                1,
                "int32 year, int32 month, int32 day, int32 hours, int32 minutes, int32 seconds, int32 nanos"
            ),
            fields(8, "google.protobuf.Duration utc_offset, TimeZone time_zone"),
            message("TimeZone", "string id, string version"),
        ),
        "dayofweek" => enumeration(
            "DayOfWeek",
            "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY",
        ),
        "decimal" => message("Decimal", "string value"),
        "expr" => {
            message("Expr", "string expression, string title, string description, string location")
        }
        "fraction" => message("Fraction", "int64 numerator, int64 denominator"),
        "interval" => {
            import("timestamp")
                + &message(
                    "Interval",
                    "google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time",
                )
        }
        "latlng" => message("LatLng", "double latitude, double longitude"),
        "localized_text" => message("LocalizedText", "string text, string language_code"),
        "money" => message("Money", "string currency_code, int64 units, int32 nanos"),
        "month" => enumeration(
            "Month",
            "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER \
            NOVEMBER DECEMBER",
        ),
        "phone_number" => format!(
            "message PhoneNumber {{ {} oneof kind {{ {} }} string extension = 3; }}",
            message("ShortCode", "string region_code, string number"),
            fields(1, "string e164_number, ShortCode short_code"),
        ),
        "postal_address" => message(
            "PostalAddress",
            "int32 revision, string region_code, string language_code, string postal_code, \
            string sorting_code, string administrative_area, string locality, \
            string sublocality, repeated string address_lines, repeated string recipients, \
            string organization",
        ),
        "quaternion" => message("Quaternion", "double x, double y, double z, double w"),
        "timeofday" => {
            message("TimeOfDay", "int32 hours, int32 minutes, int32 seconds, int32 nanos")
        }
        _ => return None,
    })
}

fn fields(first_number: usize, list: &str) -> String {
    list.split(',')
        .zip(first_number..)
        .map(|(field, number)| format!("{field} = {number};"))
        .collect()
}

fn message(name: &str, list: &str) -> String {
    format!("message {name} {{ {} }}", fields(1, list))
}

fn enumeration(name: &str, symbols: &str) -> String {
    format!("enum {name} {{ {} }}", fields(0, &symbols.replace(' ', ",")))
}
