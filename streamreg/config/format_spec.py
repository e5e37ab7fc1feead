"""Builds the decoders' settings from the configuration."""

from streamreg.config.input import RegistryConfig
from streamreg.config.root import Config
from streamreg.formats.field_paths import is_envelope_path
from streamreg.formats.spec import FormatSpec, ProtobufSpec, SchemaRegistrySpec


def build_format_spec(config: Config) -> FormatSpec:
    """Return the message format and the field paths that the configured models read."""
    registry, protobuf = config.input.schema_registry, config.input.protobuf
    readings, resolve_path = config.input.readings, config.input.resolve_path
    field_paths, shared = tuple(map(resolve_path, config.reading_fields)), config.input.shared
    restart_paths = [
        path for path in map(resolve_path, list_restart_fields(config)) if path not in field_paths
    ]
    # With `readings`, a `restart.field` is the name of a reading, or else a field of each row.
    row_paths = [path for path in restart_paths if not readings or _may_have_field(config, path)]
    row_paths += [
        path for path in map(resolve_path, config.row_fields) if _may_have_field(config, path)
    ]
    return FormatSpec(
        format=config.input.format,
        paths=tuple(dict.fromkeys([*config.field_paths, *row_paths])),
        label_paths=tuple(dict.fromkeys([*config.label_paths, *row_paths])),
        reading_paths=(resolve_path(readings.value),) if readings else field_paths,
        reading_names=(*field_paths, *restart_paths) if readings else (),
        explicit_paths=tuple(map(resolve_path, shared.fields)) if shared and not readings else (),
        rows_path=config.input.rows,
        time_path=resolve_path(config.input.time) if config.input.time else None,
        csv_columns=config.input.columns,
        text_sentinels=tuple(
            (resolve_path(readings.value if readings else name), sentinel)
            for name in config.reading_fields
            for sentinel in config.input.get_sentinels(name)
            if isinstance(sentinel, str)
        ),
        schema_registry=build_registry_spec(registry) if registry else None,
        protobuf=ProtobufSpec(protobuf.descriptor_set, protobuf.message) if protobuf else None,
    )


def list_restart_fields(config: Config) -> list[str]:
    """Return each distinct `restart.field`, in an order that does not depend on the models'."""
    restarts = (model.restart for model in config.models.values())
    return sorted({restart.field for restart in restarts if restart and restart.field})


def _may_have_field(config: Config, path: str) -> bool:
    """Return whether the rows of a long format can have `path` beside their reading."""
    if config.input.format in ("csv", "senml"):
        return path in config.input.columns or is_envelope_path(path)
    return True


def build_registry_spec(registry: RegistryConfig) -> SchemaRegistrySpec:
    """Return the address and credentials of `registry`."""
    return SchemaRegistrySpec(registry.url, registry.username, registry.password, registry.cafile)
