# Runs scripts on request, in one process, since PowerShell is slow to start. The functions here hide
# the cmdlets that only Windows has, and hand each call to the test: a line "@" and JSON out, a line of JSON back.
$ErrorActionPreference = 'Stop'

function Invoke-Fake {
    [Console]::Out.WriteLine('@' + (ConvertTo-Json -Compress -InputObject @($args | ForEach-Object { "$_" })))
    $reply = ConvertFrom-Json ([Console]::In.ReadLine())
    if ($reply.Error) { throw $reply.Error }
    $reply.Value
}

function Get-CimInstance([Parameter(Mandatory)]$ClassName, $Filter) {
    $instance = Invoke-Fake $ClassName $Filter
    if ($ClassName -eq 'Win32_Process') { return @{ CreationDate = [DateTime]::FromFileTimeUtc($instance) } }
    if ($instance) { $instance | Add-Member -PassThru State $(if ($instance.ProcessID) { 'Running' } else { 'Stopped' }) }
}
function Invoke-CimMethod([Parameter(Mandatory)]$InputObject, $MethodName, $Arguments) {
    try { $null = Invoke-Fake $MethodName $InputObject.Name $Arguments.PathName; @{ ReturnValue = 0 } } catch { @{ ReturnValue = 2 } }
}
function Get-Service([Parameter(Mandatory)]$Name) { Invoke-Fake Get-Service $Name }
function Start-Service([Parameter(Mandatory)]$Name) { $null = Invoke-Fake Start-Service $Name }
function Stop-Service([Parameter(Mandatory)]$Name, [switch]$Force) { $null = Invoke-Fake Stop-Service $Name $Force }
function Set-Service([Parameter(Mandatory)]$Name, $StartupType) { $null = Invoke-Fake Set-Service $Name $StartupType }
function New-Service([Parameter(Mandatory)]$Name, $DisplayName, $StartupType, $BinaryPathName) { Invoke-Fake New-Service $Name $StartupType $BinaryPathName }
function sc.exe { Invoke-Fake sc.exe @args }

function Get-Item([Parameter(Mandatory)]$LiteralPath) {
    if (!(Invoke-Fake Get-Item $LiteralPath)) { return Write-Error "there is no $LiteralPath" }
    [pscustomobject]@{ Key = $LiteralPath } | Add-Member -PassThru ScriptMethod GetValue { Invoke-Fake GetValue $this.Key @args }
}
function New-Item([Parameter(Mandatory)]$Path, [switch]$Force) { Invoke-Fake New-Item $Path }
function New-ItemProperty([Parameter(Mandatory)]$LiteralPath, $Name, $PropertyType, $Value, [switch]$Force) {
    Invoke-Fake New-ItemProperty $LiteralPath $Name $PropertyType $Value
}
function Get-MpPreference { Invoke-Fake Get-MpPreference }
function Add-MpPreference([Parameter(Mandatory)]$ExclusionProcess) { $null = Invoke-Fake Add-MpPreference $ExclusionProcess }

# On Windows the ACLs are real.
if (!$env:SystemRoot) {
    function Get-Acl([Parameter(Mandatory)]$LiteralPath) {
        [pscustomobject]@{ Sddl = '' } | Add-Member -PassThru ScriptMethod SetSecurityDescriptorSddlForm { $this.Sddl = $args[0] }
    }
    function Set-Acl([Parameter(Mandatory)]$LiteralPath, $AclObject) { $null = Invoke-Fake Set-Acl $LiteralPath $AclObject.Sddl }
}

# The pauses between tries are a hundredth of their length.
function Start-Sleep([Parameter(Mandatory)]$Seconds) { [Threading.Thread]::Sleep($Seconds * 10) }

while ($driverLine = [Console]::In.ReadLine()) {
    $driverRequest = ConvertFrom-Json $driverLine
    foreach ($driverName in 'LATCHKEY_ROOT', 'HTTP_PROXY', 'NO_PROXY') { [Environment]::SetEnvironmentVariable($driverName, $driverRequest.Env.$driverName) }
    $global:LASTEXITCODE = -1
    try { Invoke-Expression $driverRequest.Command | ForEach-Object { [Console]::Out.WriteLine("stray output: $_") } }
    catch { [Console]::Out.WriteLine("uncaught: $_") }
    [Console]::Out.WriteLine("=$LASTEXITCODE")
}
