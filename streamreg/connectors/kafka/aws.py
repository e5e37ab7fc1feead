"""Checks what `sasl_mechanism: AWS_MSK_IAM` needs. kafka-python would report only a timeout."""

import functools

from streamreg.core.errors import StreamregError, UsageError


@functools.cache
def require_aws_credentials() -> None:
    """Raise unless botocore is installed, and finds a region and credentials."""
    try:
        from botocore import exceptions, session
    except ImportError:
        raise UsageError(
            "sasl_mechanism AWS_MSK_IAM needs botocore: pip install 'streamreg[aws]'"
        ) from None
    try:
        aws_session = session.Session()
        if not aws_session.get_config_variable("region"):
            raise UsageError("sasl_mechanism AWS_MSK_IAM needs a region: set AWS_DEFAULT_REGION")
        if not (credentials := aws_session.get_credentials()):
            raise exceptions.NoCredentialsError
        credentials.get_frozen_credentials()
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise StreamregError(f"cannot get AWS credentials for AWS_MSK_IAM: {error}") from None
